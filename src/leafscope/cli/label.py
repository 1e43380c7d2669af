"""`leafscope label`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope.cli import console, options
from leafscope.cli.camera import add_camera_options
from leafscope.cli.healthy import NoHealthyOption, run_with_healthy_prompt
from leafscope.cli.teach import print_teaching_report
from leafscope.core.errors import UsageError

if TYPE_CHECKING:
    from leafscope.imaging.camera import Camera
    from leafscope.labelling.api import LabellingSession


@add_camera_options
def label_photos(
    directory: Annotated[Path, typer.Argument(help="The photos, at any depth.")],
    camera: "Camera",
    classes: Annotated[str, typer.Option(metavar="NAME,...", help="The classes you expect.")] = "",
    store: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="The SQLite file.", show_default="one in the directory"),
    ] = None,
    show: Annotated[bool, typer.Option(help="Open each sheet of photos in a viewer.")] = True,
    dataset: Annotated[
        Path | None, typer.Option("--import", help="Import labels from this data set.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Revert the last answer or import.")] = False,
    count: Annotated[
        int | None, typer.Option("--next", min=1, help="Print that many to label, as JSON lines.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(help="Write your labels to this CSV file or new directory.")
    ] = None,
    propose: Annotated[
        Path | None, typer.Option(help="Write the model's labels for the other photos here.")
    ] = None,
    layout: Annotated[str, typer.Option("--format", help="csv, folders, yolo or coco.")] = "csv",
    out: Annotated[Path | None, typer.Option(help="Teach a model from your labels, here.")] = None,
    add: options.AddOption = False,
    crop: options.CropOption = None,
    healthy: options.HealthyOption = None,
    no_healthy: NoHealthyOption = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Label as few photos as possible. It is interactive unless an option gives it a task."""
    from leafscope.cli.label_prompt import prompt_for_labels
    from leafscope.labelling.api import label

    if (add or crop or healthy or no_healthy) and not out:
        raise UsageError("--add, --crop, --healthy and --no-healthy need --out")
    session = label(directory, store=store, camera=camera, progress=console.track_progress)
    failures = session.index.failures
    if not (dataset or undo or count or export or propose or out):
        prompt_for_labels(session, list(filter(None, map(str.strip, classes.split(",")))), show)
        console.log_message(
            "Next: --out MODEL to teach a model, or --propose FILE.csv for the rest."
        )
    if undo:
        console.log_message(f"Reverted the labels of {len(session.undo())} photos.")
    for note in session.import_labels(dataset) if dataset else ():
        console.log_message(note)
    for query in session.next(count) if count else ():
        console.print_json(query.to_dict())
    for path, proposals, kind in ((export, False, "labelled"), (propose, True, "model-labelled")):
        if path:
            photo_count = session.export(path, layout, proposals=proposals, overwrite=overwrite)
            console.log_message(f"Wrote {photo_count} {kind} photos to {path}")
            if layout == "folders":
                console.log_message(
                    "That format holds only each photo's main condition, and no boxes."
                )
    if out:
        teach = partial(session.teach, out, add=add, crop=crop, on_skip=failures.__setitem__)
        settings = {"healthy": healthy or (), "no_healthy": no_healthy, "overwrite": overwrite}
        print_teaching_report(run_with_healthy_prompt(teach, **settings).spec, out)
    _print_counts(session)
    console.report_failures([f"Skipped {name}: {cause}" for name, cause in failures.items()])


def _print_counts(session: "LabellingSession") -> None:
    counts = session.tally()
    classes = "".join(f"; {name} {count}" for name, count in counts.classes.items())
    console.log_message(f"{counts.labelled} of {counts.photos} photos have your labels{classes}.")
    if session.index.test_keys:
        console.log_message(
            f"{len(session.index.test_keys)} photos in a test directory are excluded."
        )
    if counts.missing:
        console.log_message(
            f"{counts.missing} more were removed or modified; their labels are kept."
        )
