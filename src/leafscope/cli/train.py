"""`leafscope train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from leafscope.baselines.methods import DEFAULT_METHOD, format_method_names
from leafscope.cli import console, options
from leafscope.cli.healthy import NoHealthyOption, run_with_healthy_prompt

_METHOD_HELP = (
    f"{DEFAULT_METHOD}; {format_method_names('two_stage')}; "
    f"the classifiers {format_method_names('classifier')} or any timm name; "
    f"the detectors {format_method_names('detector')}."
)


def _make_head_option(text: str, default: str | bool = False, **settings: Any) -> Any:
    panel = f"{DEFAULT_METHOD} only"
    return typer.Option(help=text, show_default=default, rich_help_panel=panel, **settings)


def _make_baseline_option(text: str, *flags: str, default: str | bool = "the preset's") -> Any:
    return typer.Option(*flags, help=text, show_default=default, rich_help_panel="Other methods")


def _make_file_option(text: str) -> Any:
    return typer.Option(exists=True, dir_okay=False, help=text)


def train_model(
    context: typer.Context,
    dataset: options.DatasetArgument,
    out: Annotated[Path, typer.Option(help="The model directory to write.")],
    method: Annotated[str, typer.Option(help=_METHOD_HELP)] = DEFAULT_METHOD,
    lab: Annotated[
        Path | None, typer.Option(help="More training photos: single leaves, plain backgrounds.")
    ] = None,
    synthetic: Annotated[
        list[Path] | None, typer.Option(help="Generated leaves or scenes, for training only.")
    ] = None,
    healthy: options.HealthyOption = None,
    no_healthy: NoHealthyOption = False,
    backbone_weights: Annotated[Path | None, _make_file_option("Replaces the download.")] = None,
    epochs: Annotated[
        int | None, typer.Option(help="Passes over the data.", show_default="4, or the preset's")
    ] = None,
    seed: int = 0,
    licence: Annotated[
        str | None, typer.Option(help="Licence of the weights.", show_default="the base's")
    ] = None,
    credits: Annotated[
        Path | None, _make_file_option("Markdown on the data, for the card.")
    ] = None,
    cache: options.CacheOption = None,
    overwrite: options.OverwriteOption = False,
    no_leaf: Annotated[Path | None, _make_head_option("A data set of images with no leaf.")] = None,
    base: Annotated[
        str | None,
        _make_head_option("The initial model, or 'none' for DINOv2.", "field", metavar="NAME|DIR"),
    ] = None,
    views: Annotated[
        int | None, _make_head_option("Views of each photo; all but one are augmented.", "6")
    ] = None,
    preset: options.PresetOption = None,
    target: Annotated[
        str | None,
        _make_baseline_option(
            "Detectors: leaves or areas. Classifiers: photos.", default="classes"
        ),
    ] = None,
    backbone: Annotated[
        str | None, _make_baseline_option("Detectors: alexnet or a timm name.")
    ] = None,
    from_scratch: Annotated[
        bool | None,
        _make_baseline_option("Use no pretrained weights.", "--from-scratch", default=False),
    ] = None,
    side: Annotated[int | None, _make_baseline_option("Side of the input in pixels.")] = None,
    batch: Annotated[int | None, _make_baseline_option("Batch size over all devices.")] = None,
    steps: Annotated[
        int | None, _make_baseline_option("Training steps, instead of --epochs.")
    ] = None,
    rate: Annotated[float | None, _make_baseline_option("The learning rate.")] = None,
    epsilon: Annotated[float | None, _make_baseline_option("Adam's epsilon.")] = None,
    precision: options.PrecisionOption = None,
    devices: options.DevicesOption = None,
    nodes: options.NodesOption = None,
) -> None:
    """Train a model on labelled photos. Run it again to resume."""
    from leafscope.dispatch import train

    # The parameter names are both the flags and the keywords of `leafscope.train`.
    arguments = options.get_set_arguments(context)
    arguments["credits"] = credits.read_text(encoding="utf-8") if credits else ""
    if base == "none":
        arguments["base"] = None
    run_with_healthy_prompt(
        train, **arguments, progress=console.log_progress, log=console.log_message
    )
    console.print_lines(f"The model and its card are in {out}")
