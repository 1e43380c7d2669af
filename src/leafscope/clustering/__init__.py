"""Unsupervised grouping of leaves by k-means on their symptoms."""
