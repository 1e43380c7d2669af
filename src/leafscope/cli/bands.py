"""`leafscope bands`: inspects, calibrates and exports the bands of captures."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from leafscope.cli import console
from leafscope.cli.camera import add_camera_options
from leafscope.cli.options import OverwriteResultsOption
from leafscope.core.errors import ImageError
from leafscope.core.files import build_output_name

if TYPE_CHECKING:
    from leafscope.core.outputs import OutputDirectory
    from leafscope.core.types import Array, Image
    from leafscope.imaging.camera import Camera

SCHEMA_VERSION = 1
STACK_SUFFIX, SHEET_SUFFIX = ".tif", ".bands.leafscope.jpg"
INDEX_SUFFIX = ".{}.leafscope.tif"


@add_camera_options
def inspect_bands(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Captures, or directories of them.")
    ],
    camera: "Camera",
    index_names: Annotated[
        list[str] | None,
        typer.Option("--index", metavar="NAME", help="Compute an index, such as ndvi. Repeatable."),
    ] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", file_okay=False, help="Write stacks, indices, masks and plots here."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON line for each capture.")
    ] = False,
    overwrite: OverwriteResultsOption = False,
) -> None:
    """Show a capture's bands; align, calibrate and export them."""
    from leafscope.cli.outputs import create_request, guard_results
    from leafscope.imaging.discovery import MASK_SUFFIX
    from leafscope.imaging.indices import normalise_index_name
    from leafscope.imaging.sources import get_source_name

    names = [normalise_index_name(name) for name in index_names or ()]
    # `expand` omits references. If the only input is the panel, read it to check the calibration.
    captures = [get_source_name(capture) for capture in camera.expand(paths)] or paths[:1]
    request = create_request("bands", (), captures, overwrite)
    suffixes = [STACK_SUFFIX, SHEET_SUFFIX, MASK_SUFFIX, *map(INDEX_SUFFIX.format, names)]
    has_errors = False
    with guard_results(request, None, output_directory, suffixes) as (_, output):
        for capture in console.track_progress(captures, len(captures), "Reading"):
            record: dict[str, Any] = {"schema": SCHEMA_VERSION, "source": capture}
            try:
                record |= _analyse_capture(capture, camera, names, output)
            except ImageError as error:
                record |= {"status": "error", "error": str(error)}
                has_errors = True
            if as_json:
                console.print_json(record, writes_files=bool(output_directory))
            else:
                _print_record(record)
    if output_directory:
        console.log_message(f"The files are in {output_directory}")
    if has_errors:
        raise typer.Exit(1)


def _analyse_capture(
    capture: str, camera: "Camera", index_names: list[str], output: "OutputDirectory | None"
) -> dict[str, Any]:
    from leafscope.imaging import indices
    from leafscope.imaging.segmentation.nir_mask import segment_leaves_by_nir

    image = camera.read(capture)
    index_maps = {name: indices.index(image, name) for name in index_names}
    mask = segment_leaves_by_nir(image)
    region = image.pixels.any(axis=2) if mask is None else mask
    return {
        "status": "ok",
        "width": image.full_size[0],
        "height": image.full_size[1],
        "bands": image.bands,
        "wavelengths": image.wavelengths or [None] * len(image.bands),
        "full_scale": image.full_scale,
        "calibrated": camera.is_calibrated,
        "leaf_share": None if mask is None else round(float(mask.mean()), 4),
        "available_indices": indices.list_available_indices(image),
        "indices": {name: _compute_median(values[region]) for name, values in index_maps.items()},
        "files": _write_outputs(capture, image, index_maps, mask, output) if output else [],
    }


def _compute_median(values: "Array") -> float | None:
    import numpy as np

    return round(float(np.median(values)), 4) if values.size else None


def _write_outputs(
    capture: str,
    image: "Image",
    index_maps: dict[str, "Array"],
    mask: "Array | None",
    output: "OutputDirectory",
) -> list[str]:
    """Write the files and return their paths.

    Only the stack has a photo's suffix, so that the directory can be the input of another command.
    """
    import PIL.Image

    from leafscope.core.types import Image
    from leafscope.imaging.discovery import MASK_SUFFIX
    from leafscope.imaging.drawing.band_sheet import draw_band_sheet
    from leafscope.imaging.formats.tiff import write_tiff

    stacks = {STACK_SUFFIX: image}
    for name, values in index_maps.items():
        stacks[INDEX_SUFFIX.format(name)] = Image(values[..., None], image.full_size, (name,), 1.0)
    plots = {SHEET_SUFFIX: draw_band_sheet(image, index_maps, mask)}
    if mask is not None:
        plots[MASK_SUFFIX] = PIL.Image.fromarray(mask).convert("L")
    stem = build_output_name(Path(capture), "")
    for suffix, stack in stacks.items():
        write_tiff(output.staging / (stem + suffix), stack)
    for suffix, plot in plots.items():
        plot.save(output.staging / (stem + suffix), quality=90)
    output.publish_files(capture, is_derived_image=True)
    return [str(output.path / (stem + suffix)) for suffix in (*stacks, *plots)]


def _print_record(record: dict[str, Any]) -> None:
    from leafscope.imaging.bands.band_names import format_bands

    console.stdout.print(console.sanitise_text(record["source"]), style="bold", soft_wrap=True)
    if record["status"] == "error":
        console.stdout.print(f"  Error: {console.sanitise_text(record['error'])}", style="red")
        return
    scale = "reflectance" if record["calibrated"] else f"full scale {record['full_scale']:g}"
    fraction = record["leaf_share"]
    lines = [
        f"{record['width']} x {record['height']}, {scale}",
        format_bands(record["bands"], record["wavelengths"]),
        f"Indices: {', '.join(record['available_indices']) or 'none'}",
        "No near-infrared leaf mask" if fraction is None else f"Leaf: {fraction:.1%} of the frame",
    ]
    area = "frame" if fraction is None else "leaf"
    lines += [f"Median {name} of the {area}: {value}" for name, value in record["indices"].items()]
    for line in lines:
        console.stdout.print(f"  {console.sanitise_text(line)}", soft_wrap=True)
