"""The options that describe a camera, shared by all commands that read multispectral captures."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from leafscope.core.errors import UsageError

if TYPE_CHECKING:
    from leafscope.imaging.camera import Camera
    from leafscope.imaging.types import PixelBox

# The metavar and the help text of each flag.
_HELP = {
    "--bands": ("NAME:NM,...", "The bands in file order, such as red:685,nir:740 or just nir."),
    "--full-scale": ("VALUE", "The stored value of white: 4095 for 12 bits stored in 16."),
    "--align/--no-align": (None, "Align the bands. By default, only those in separate files."),
    "--targets": ("R,...", "Calibrate on targets in every frame; 'default' is 0.02,0.5,0.99."),
    "--target-box": ("X0,Y0,X1,Y1", "A target's box, once for each. Detected by default."),
    "--panel": ("FILE", "Calibrate on this capture of a reflectance panel."),
    "--panel-reflectance": ("R,...", "The panel's reflectance: 0.5, or blue:0.67,green:0.69,..."),
    "--panel-box": ("X0,Y0,X1,Y1", "The panel's box. Detected by default."),
    "--white": ("FILE", "Calibrate on this white reference."),
    "--dark": ("FILE", "The dark reference for --white."),
    "--white-reflectance": ("R", "The white reference's reflectance, if it is not 1."),
    "--encoding": ("linear|srgb", "The curve that calibration inverts. Detected by default."),
}


def add_camera_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `camera` parameter of `command` by the options from which it is built."""
    options = inspect.signature(_create_camera).parameters
    retained = [p for p in inspect.signature(command).parameters.values() if p.name != "camera"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*retained, *options.values())]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        camera = _create_camera(**{name: arguments.pop(name) for name in options})
        command(camera=camera, **arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _create_option(flag: str) -> Any:
    metavar, text = _HELP[flag]
    return typer.Option(
        flag, metavar=metavar, help=text, rich_help_panel="Camera", show_default=False
    )


def _create_camera(
    bands: Annotated[str | None, _create_option("--bands")] = None,
    full_scale: Annotated[float | None, _create_option("--full-scale")] = None,
    align: Annotated[bool | None, _create_option("--align/--no-align")] = None,
    targets: Annotated[str | None, _create_option("--targets")] = None,
    target_box: Annotated[list[str] | None, _create_option("--target-box")] = None,
    panel: Annotated[Path | None, _create_option("--panel")] = None,
    panel_reflectance: Annotated[str | None, _create_option("--panel-reflectance")] = None,
    panel_box: Annotated[str | None, _create_option("--panel-box")] = None,
    white: Annotated[Path | None, _create_option("--white")] = None,
    dark: Annotated[Path | None, _create_option("--dark")] = None,
    white_reflectance: Annotated[float | None, _create_option("--white-reflectance")] = None,
    encoding: Annotated[str | None, _create_option("--encoding")] = None,
) -> "Camera":
    from leafscope.imaging.camera import DEFAULT_TARGETS, Camera

    if encoding not in (None, "linear", "srgb"):
        raise UsageError(f"--encoding takes 'linear' or 'srgb', not '{encoding}'")
    band_pairs = _parse_pairs(bands)
    centres = tuple(
        _parse_number(text.removesuffix("nm"), "--bands") if text else None
        for _, text in band_pairs
    )
    reflectance = _parse_panel_reflectance(panel_reflectance or "")
    return Camera(
        bands=tuple(name for name, _ in band_pairs),
        wavelengths=centres if any(centre is not None for centre in centres) else (),
        full_scale=full_scale,
        align=align,
        targets=DEFAULT_TARGETS if targets == "default" else _parse_numbers(targets, "--targets"),
        target_boxes=tuple(_parse_box(text, "--target-box") for text in target_box or ()),
        panel=panel,
        panel_box=_parse_box(panel_box, "--panel-box") if panel_box else None,
        panel_reflectance=reflectance,
        white=white,
        dark=dark,
        white_reflectance=white_reflectance,
        encoding=encoding,  # type: ignore[arg-type]
    )


def _parse_panel_reflectance(text: str) -> tuple[float, ...] | dict[str, float]:
    if ":" not in text:
        return _parse_numbers(text, "--panel-reflectance")
    return {name: _parse_number(value, "--panel-reflectance") for name, value in _parse_pairs(text)}


def _parse_pairs(text: str | None) -> list[tuple[str, str]]:
    """Parse `name:value,...`; an omitted value is empty."""
    items = [item.partition(":") for item in text.split(",")] if text else []
    return [(name.strip(), value.strip()) for name, _, value in items]


def _parse_number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"{flag}: '{text}' is not a number") from None


def _parse_numbers(text: str | None, flag: str) -> tuple[float, ...]:
    return tuple(_parse_number(item, flag) for item in text.split(",")) if text else ()


def _parse_box(text: str, flag: str) -> "PixelBox":
    try:
        x0, y0, x1, y1 = map(int, text.split(","))
    except ValueError:
        raise UsageError(f"{flag} takes x0,y0,x1,y1 in whole pixels, not '{text}'") from None
    return x0, y0, x1, y1
