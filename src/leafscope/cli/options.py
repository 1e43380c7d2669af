"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

ModelOption = Annotated[
    str, typer.Option(metavar="NAME|DIR", help="A shipped model, or a model directory.")
]
DatasetArgument = Annotated[
    Path,
    typer.Argument(help="Class directories, YOLO, Pascal VOC, COCO, or a CSV of paths and labels."),
]
PathsArgument = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Photos, or directories of them.")
]
JsonLinesOption = Annotated[bool, typer.Option("--json", help="Print a JSON line for each photo.")]
CsvOption = Annotated[
    Path | None, typer.Option(dir_okay=False, help="Write the results to this CSV file.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace a model in --out.")]
OverwriteResultsOption = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace files that were edited, or hold other results."),
]
SideOption = Annotated[
    int | None,
    typer.Option(help="Input size in pixels.", show_default="512", rich_help_panel="Autoencoder"),
]
EpochsOption = Annotated[
    int | None,
    typer.Option(help="Maximum epoch count.", show_default="500", rich_help_panel="Autoencoder"),
]
AddOption = Annotated[
    bool, typer.Option("--add", help="Add the classes to those of the shipped model.")
]
CropOption = Annotated[
    str | None, typer.Option("--crop", help="The crop, as a prefix for class names that have none.")
]
HealthyOption = Annotated[
    list[str] | None,
    typer.Option(metavar="CLASS", help="A class of healthy leaves whose name does not say so."),
]
DatesOption = Annotated[
    str | None, typer.Option(help="day-first, month-first or year-first, for ambiguous dates.")
]
TilesOption = Annotated[
    str,
    typer.Option(
        "--tiles",
        metavar="auto|off|N",
        help="Find small leaves in tiles, N along the longer side. auto tiles large canopy photos.",
    ),
]
CheckOption = Annotated[
    str | None,
    typer.Option(
        "--check", "--control", metavar="NAME", help="The untreated treatment, for percent control."
    ),
]
DesignOption = Annotated[
    str | None,
    typer.Option(
        "--design",
        metavar="crd|rcbd",
        help="Completely randomised, or randomised complete blocks.",
        show_default="rcbd if the table has blocks",
    ),
]
CacheOption = Annotated[
    Path | None,
    typer.Option(
        envvar="LEAFSCOPE_CACHE",
        help="For features and checkpoints.",
        show_default="the user's cache",
    ),
]
PresetOption = Annotated[
    str | None,
    typer.Option(help="paper, or small for a CPU.", show_default="paper", rich_help_panel="Size"),
]
PrecisionOption = Annotated[
    str | None,
    typer.Option(help="bf16-mixed or 16-mixed.", show_default="32-true", rich_help_panel="Size"),
]
DevicesOption = Annotated[
    int | None,
    typer.Option(help="GPUs, or else CPU processes.", show_default="1", rich_help_panel="Size"),
]
NodesOption = Annotated[
    int | None, typer.Option(help="Machines.", show_default="1", rich_help_panel="Size")
]


def get_set_arguments(context: typer.Context) -> dict[str, Any]:
    """Return the arguments that have a value, so that only the library defines defaults."""
    return {name: value for name, value in context.params.items() if value not in (None, (), [])}
