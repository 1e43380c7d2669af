"""A complete baseline in one file: a linear classifier of an image's mean and maximum colour."""

import torch
from torch import nn

from leafscope.baselines.network import BaselineNetwork

TABLE_ENTRY = """
kind = "classifier"
network = "baselines.toy_baseline:ColourClassifier"
side_multiple = 16
paper = { side = 96, rate = 0.5 }
small = { side = 64, batch = 4, steps = 8, rate = 0.05 }
"""


class ColourClassifier(BaselineNetwork):
    output_names = ("probabilities",)

    def __init__(self, options):
        super().__init__(options)
        self.linear = nn.Linear(6, len(options.labels))

    def compute_logits(self, pixels):
        colours = pixels.flatten(1, 2) / 64 - 2
        return self.linear(torch.cat([colours.mean(dim=1), colours.amax(dim=1)], dim=1))

    def forward(self, batch):
        logits = self.compute_logits(batch.pixels)
        return nn.functional.cross_entropy(logits, torch.cat(batch.labels))

    def predict_outputs(self, pixels):
        return (self.compute_logits(pixels).softmax(dim=1),)
