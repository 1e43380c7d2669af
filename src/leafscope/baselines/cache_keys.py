"""Serialisation of settings for cache keys, which must not change between releases."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from leafscope.core.files import hash_bytes


def compute_key(*parts: object) -> str:
    """Hash the `repr` of `parts`, which must consist of built-in types only."""
    return hash_bytes(repr(parts).encode())


def serialise_key_fields(model: BaseModel, field_lists: Mapping[str, str]) -> str:
    """Return `model` as JSON that is unaffected by reordering fields or adding optional ones.

    `field_lists` has the space-separated field names of `model` under "", and those of each nested
    model under the name of the field that holds it. An unlisted field is appended only when it
    differs from its default.
    """

    def select_fields(name: str, value: Any, non_defaults: Any) -> Any:
        if name not in field_lists or not value:
            return value
        if isinstance(value, list):
            pairs = zip(value, non_defaults or [{}] * len(value), strict=True)
            return [select_fields(name, *pair) for pair in pairs]
        # A model's serialiser may omit a field, as that of `CaptureReader` does.
        keys = [key for key in (*field_lists[name].split(), *non_defaults) if key in value]
        return {key: select_fields(key, value[key], non_defaults.get(key, {})) for key in keys}

    dumps = (from_json(model.model_dump_json(exclude_defaults=flag)) for flag in (False, True))
    return to_json(select_fields("", *dumps)).decode()
