"""Evaluation of diagnosis models on labelled data sets."""
