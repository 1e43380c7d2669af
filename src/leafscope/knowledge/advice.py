"""Advice for each reason code, read from `locales/`."""

import json
from functools import cache
from importlib import resources
from typing import Any


@cache
def load_locale(language: str = "en") -> dict[str, Any]:
    """Return the texts of `language`.

    `advice` maps each reason code to its variants: `cli`, one string for the command line and the
    JSON key `advice`; and `page`, the explanation followed by the remedies that the web page lists.
    `label_requests` explains why the labelling page selected a photo.
    """
    path = resources.files(__package__) / "locales" / f"{language}.json"
    return dict(json.loads(path.read_bytes()))


def get_advice(reason: str | None) -> str | None:
    """Return the English `cli` advice for a diagnosis, anomaly or severity reason, if any."""
    return load_locale()["advice"][reason]["cli"] if reason else None
