"""Anomaly detection: `fit` a model to healthy leaves, then `score` new ones."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
