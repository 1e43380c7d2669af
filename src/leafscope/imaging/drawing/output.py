"""Saves plots with a suffix that photo discovery ignores."""

from pathlib import Path

import PIL.Image

from leafscope.core.files import build_output_name
from leafscope.imaging.discovery import ANNOTATED_SUFFIX


def save_photo_plot(source: str, plot: PIL.Image.Image, directory: Path, suffix: str = "") -> None:
    """Save the plot of one photo, under a name derived from `source` and `suffix`."""
    save_plot(build_output_name(Path(source), suffix), plot, directory)


def save_plot(name: str, plot: PIL.Image.Image, directory: Path) -> None:
    """Save a JPEG in `directory`, an output guard's staging directory, which makes it atomic."""
    plot.save(directory / f"{name}{ANNOTATED_SUFFIX}", quality=90)
