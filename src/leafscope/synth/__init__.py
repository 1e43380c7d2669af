"""Synthetic leaves and scenes, for training. Needs the train extra."""

from leafscope.synth.composition import compose
from leafscope.synth.fitting import train
from leafscope.synth.generation import generate
from leafscope.synth.guided_backpropagation import explain

__all__ = ["compose", "explain", "generate", "train"]
