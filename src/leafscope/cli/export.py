"""`leafscope export`."""

from pathlib import Path
from typing import Annotated

import typer

from leafscope.cli import console, options

_OUT = typer.Option("--out", metavar="FILE", help="The ONNX file to write.")
_PHOTOS = typer.Argument(metavar="[PATH...]", help="Photos to compare the file and the model on.")


def export_model(
    output_path: Annotated[Path, _OUT],
    photos: Annotated[list[str] | None, _PHOTOS] = None,
    model: options.ModelOption = "field",
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a model as one ONNX file, from pixels to decisions, for phones and browsers."""
    from leafscope.exporting.api import export

    result = export(
        model,
        out=output_path,
        check=photos or (),
        overwrite=overwrite,
        progress=console.track_progress,
    )
    for error in result.unread:
        console.log_message(f"Skipped {error}")
    for photo in result.mismatches:
        console.log_message(f"The file and the model disagree on {photo}")
    inputs = "photos" if photos else "generated images; pass photos for a better check"
    console.print_lines(
        f"Wrote {output_path} ({output_path.stat().st_size / 1e6:.1f} MB). It matches the model on "
        f"{result.checked_count - len(result.mismatches)} of {result.checked_count} {inputs}."
    )
    if result.unread:
        raise typer.Exit(1)
