"""`leafscope synth`. Parameter names are both the flags and the keywords of `leafscope.synth`."""

from pathlib import Path
from typing import Annotated

import typer

from leafscope import synth
from leafscope.cli import console, options
from leafscope.core.extras import require_training_extra

app = typer.Typer(no_args_is_help=True, help="Make synthetic leaves and scenes, for training.")

SALIENCY_FILE = "guided.leafscope.jpg"
_OutOption = Annotated[Path, typer.Option(help="The directory to write.")]
_OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the images in --out.")]
_PRESET = {"show_default": "the preset's", "rich_help_panel": "Size"}


@app.command("train")
def train_generator(
    context: typer.Context,
    dataset: options.DatasetArgument,
    out: _OutOption,
    method: Annotated[str, typer.Option(help="dcgan, progan or stylegan.")] = "stylegan",
    seed: int = 0,
    cache: options.CacheOption = None,
    overwrite: options.OverwriteOption = False,
    preset: options.PresetOption = None,
    side: Annotated[int | None, typer.Option(help="16 to 256 pixels.", **_PRESET)] = None,
    width: Annotated[int | None, typer.Option(help="Largest channel count.", **_PRESET)] = None,
    batch: Annotated[int | None, typer.Option(help="Batch size.", **_PRESET)] = None,
    steps: Annotated[int | None, typer.Option(help="Training steps.", **_PRESET)] = None,
    rate: Annotated[float | None, typer.Option(help="The learning rate.", **_PRESET)] = None,
    precision: options.PrecisionOption = None,
    devices: options.DevicesOption = None,
    nodes: options.NodesOption = None,
) -> None:
    """Train a GAN on leaves on plain backgrounds. Run it again to resume."""
    require_training_extra("synth")
    model = synth.train(
        **options.get_set_arguments(context), progress=console.log_progress, log=console.log_message
    )
    before, after, real = (distances["frechet"] for distances in model.spec.distances.values())
    console.print_lines(
        f"Fréchet distance to held-out leaves: {before} before, {after} now; real leaves {real}.",
        f"The generator, its sheet and its curves are in {out}",
    )


@app.command("generate")
def generate_leaves(
    context: typer.Context,
    dataset: options.DatasetArgument,
    model: Annotated[Path, typer.Option(help="A model directory from `synth train`.")],
    out: _OutOption,
    lab: Annotated[Path | None, typer.Option(help="The GAN's data set, if not DATASET.")] = None,
    fewest: Annotated[int, typer.Option(help="Leaves for the most frequent class.")] = 100,
    most: Annotated[int, typer.Option(help="Leaves for the rarest class.")] = 300,
    gate: Annotated[bool, typer.Option(help="Drop leaves that fail the quality filter.")] = True,
    seed: int = 0,
    overwrite: _OverwriteOption = False,
) -> None:
    """Add generated leaves to the rare classes of a data set."""
    require_training_extra("synth")
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    report = synth.generate(
        **options.get_set_arguments(context),
        progress=console.track_progress,
        log=console.log_message,
    )
    keys = ("real", "wanted", "drawn", "unlike", "other_class", "copy", "kept")
    columns = (Column(key.replace("_", " "), justify="right") for key in keys)
    table = Table(Column("class", overflow="fold"), *columns, box=box.SIMPLE_HEAD, padding=0)
    for row in report["classes"]:
        table.add_row(Text(console.sanitise_text(row["label"])), *(str(row[key]) for key in keys))
    console.stdout.print(table)
    for name, row in report["distances"].items():
        console.print_lines(
            f"Leaves {name}: Fréchet distance {row['frechet']}, kernel {row['kernel']}."
        )
    console.print_lines(f"{report['share_kept']:.0%} were kept. Train with --synthetic {out}")


@app.command("compose")
def compose_scenes(
    context: typer.Context,
    leaves: Annotated[list[Path], typer.Argument(help="Data sets of lab or generated leaves.")],
    backgrounds: Annotated[Path, typer.Option(help="A data set of field photos.")],
    out: _OutOption,
    masks: Annotated[
        Path | None, typer.Option(help="The leaves' masks.", show_default="segmented by colour")
    ] = None,
    count: Annotated[int, typer.Option(help="Number of scenes.")] = 1000,
    seed: int = 0,
    overwrite: _OverwriteOption = False,
) -> None:
    """Paste leaves on field photos, with boxes and masks."""
    require_training_extra("synth")
    counts = synth.compose(
        **options.get_set_arguments(context),
        progress=console.track_progress,
        log=console.log_message,
    )
    summary = f"{count} scenes have {sum(counts.values())} leaves of {len(counts)} classes."
    console.print_lines(f"{summary} Train with --synthetic {out}")


@app.command("explain")
def explain_leaves(
    paths: options.PathsArgument,
    model: Annotated[str, typer.Option(help="A convolutional classifier from `train`.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="Write the sheet in this directory.")],
    overwrite: options.OverwriteResultsOption = False,
) -> None:
    """Show by guided backpropagation which pixels of real or generated leaves support a label."""
    require_training_extra("synth")
    from leafscope.core.outputs import OutputRequest, guard_file
    from leafscope.inference.model_directory import identify_model

    errors: list[str] = []
    request = OutputRequest("synth explain", [identify_model(model)], paths, overwrite)
    with guard_file(path := out / SALIENCY_FILE, request) as staged_path:
        sheet = synth.explain(paths, model=model, on_skip=lambda *e: errors.append(": ".join(e)))
        sheet.save(staged_path, quality=92)
    console.print_lines(f"The sheet is {path}")
    console.report_failures(errors)
