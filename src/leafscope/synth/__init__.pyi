from .composition import compose as compose
from .fitting import train as train
from .generation import generate as generate
from .guided_backpropagation import explain as explain
