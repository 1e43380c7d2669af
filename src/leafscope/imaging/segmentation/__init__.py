"""Leaf segmentation by thresholding, without a trained model."""
