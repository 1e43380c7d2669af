"""Exceptions whose messages are shown to the user."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class LeafscopeError(Exception):
    """Base class of every exception that Leafscope raises for invalid input or state."""


class ImageError(LeafscopeError):
    """A photo cannot be read, or exceeds a size limit."""


class DatasetError(LeafscopeError):
    """A data set cannot be read or used."""


class ModelError(LeafscopeError):
    """A model directory is missing, corrupt or from a newer release."""


class UsageError(LeafscopeError):
    """An argument has an invalid value."""


class OutputError(UsageError):
    """A destination is locked or not writable, or holds something that writing would destroy."""


def format_validation_error(error: "ValidationError") -> str:
    """Format pydantic validation errors on one line, as `field: message; field: message`."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, detail["loc"])), detail["msg"]]))
        for detail in error.errors()
    )
