"""`leafscope teach`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope.cli import console, options
from leafscope.cli.camera import add_camera_options
from leafscope.cli.healthy import NoHealthyOption, run_with_healthy_prompt

if TYPE_CHECKING:
    from leafscope.diagnosis.manifest import ModelSpec
    from leafscope.imaging.camera import Camera


@add_camera_options
def teach_model(
    dataset: options.DatasetArgument,
    out: Annotated[Path, typer.Option(help="The model directory to write.")],
    camera: "Camera",
    add: options.AddOption = False,
    crop: options.CropOption = None,
    healthy: options.HealthyOption = None,
    no_healthy: NoHealthyOption = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Make a model for your own classes from a few photos of each, in seconds."""
    from leafscope.fewshot.api import teach

    failures: list[str] = []
    spec = run_with_healthy_prompt(
        teach,
        dataset=dataset,
        out=out,
        add=add,
        crop=crop,
        healthy=healthy or (),
        no_healthy=no_healthy,
        camera=camera,
        overwrite=overwrite,
        progress=console.track_progress,
        log=console.log_message,
        on_skip=lambda photo, cause: failures.append(f"Skipped {photo}: {cause}"),
    ).spec
    assert spec.taught
    if as_json:
        console.print_json({"schema": 1, **spec.taught.model_dump(exclude={"reader"})})
    else:
        print_teaching_report(spec, out)
    console.report_failures(failures)


def print_teaching_report(spec: "ModelSpec", model_directory: Path) -> None:
    """Print a few-shot model's cross-validation results, and the command that uses it."""
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    report = spec.taught
    assert report
    numeric = (Column(header, justify="right") for header in ("Photos", "Recall"))
    table = Table("Class", "Status", *numeric, "Mistaken for", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in report.classes:
        status = "healthy" if spec.is_healthy(row.label) else "diseased"
        cells = row.label, status, str(row.photos), f"{row.recall:.0%}", row.mistaken_for or ""
        table.add_row(*(Text(console.sanitise_text(cell)) for cell in cells))
    console.stdout.print(table)
    low, high = report.interval
    console.print_lines(
        f"Cross-validated accuracy: {report.accuracy:.0%} ({low:.0%} to {high:.0%})."
    )
    if report.kept is not None:
        console.print_lines(f"{report.kept:.1%} of the leaves of known classes keep a known label.")
    if weak_labels := [row.label for row in report.classes if row.needs_more]:
        console.print_lines(f"These need more photos: {', '.join(weak_labels)}.")
    console.print_lines(f"Use it with: leafscope diagnose PHOTO --model {model_directory}")
