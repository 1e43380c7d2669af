"""Leafscope finds plant disease in photos."""

import os

import lazy_loader

# These libraries send usage data by default, and read the variables when they are first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Exports are imported on first use, so that `--help` is quick and only training needs PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
