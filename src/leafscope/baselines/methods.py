"""The table of baselines, read from `methods.toml`.

`leafscope --help` imports this module, so it must not import NumPy or PyTorch.
"""

import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from leafscope.core.errors import UsageError

DEFAULT_METHOD = "leafscope"
PRESETS = ("paper", "small")


class BaselineMethod(NamedTuple):
    """An entry of `methods.toml`, which describes the fields."""

    kind: str
    network: str
    side_multiple: int = 1
    paper: Mapping[str, Any] = {}
    small: Mapping[str, Any] = {}


_TABLES = tomllib.loads((resources.files(__package__) / "methods.toml").read_text("utf-8"))
PRESET_DEFAULTS = _TABLES["defaults"]
METHODS = {name: BaselineMethod(**entry) for name, entry in _TABLES["methods"].items()}
_TIMM_CLASSIFIER = BaselineMethod("classifier", ".classifier:BaselineClassifier")


def get_method(name: str) -> BaselineMethod:
    """Return the entry for `name`. Any name outside the table stands for a timm classifier."""
    return METHODS.get(name, _TIMM_CLASSIFIER)


def format_method_names(kind: str) -> str:
    """Return the comma-separated names of the methods of one kind."""
    return ", ".join(name for name, method in METHODS.items() if method.kind == kind)


def list_preset_layers(preset: str, sections: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the settings that make up `preset`, in the order in which they override each other.

    `sections` map preset names to settings, from the most general section to the most specific.
    The small preset applies on top of the paper preset.
    """
    if preset not in PRESETS:
        raise UsageError(f"unknown preset '{preset}'; the presets are: {', '.join(PRESETS)}")
    names = PRESETS[: PRESETS.index(preset) + 1]
    return [dict(section.get(name, {})) for name in names for section in sections]
