"""Trains the autoencoders of Benfenati et al. (2023). It needs PyTorch."""
