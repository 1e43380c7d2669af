"""Clusters on the latent features of Clu-AE. It needs PyTorch."""
