"""Checks for optional dependencies."""

from importlib.util import find_spec

from leafscope.core.errors import UsageError


def require_training_extra(feature_name: str) -> None:
    """Raise `UsageError`, naming `feature_name`, unless the `train` extra is installed."""
    if not all(map(find_spec, ("torch", "timm", "lightning"))):
        remedy = 'in the source directory, run pip install ".[train]"'
        raise UsageError(f"{feature_name} needs the train extra: {remedy}")
