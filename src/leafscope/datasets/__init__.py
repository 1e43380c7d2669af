"""Readers for labelled data sets, validation splits and near-duplicate detection."""

from leafscope.datasets.api import read_dataset
from leafscope.datasets.dataset import Dataset
from leafscope.datasets.holdout import train_and_valid

__all__ = ["Dataset", "read_dataset", "train_and_valid"]
