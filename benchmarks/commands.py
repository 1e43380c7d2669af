"""Every command from the shell, at a usual size and at ten times that."""

import shutil
from pathlib import Path

from common import format_table, time_command, write_distinct_copies

from leafscope.imaging.discovery import find_photos


def measure_commands(data: Path, work: Path):
    """Yield the table of each command's time and peak memory at two input sizes."""

    def create_photo_writer(source: str):
        photos = list(find_photos(data / source))
        return lambda count: write_distinct_copies(
            photos, count, work / f"{source.replace('/', '-')}-{count}"
        )

    def write_classes(count: int) -> Path:
        for class_path in (data / "beans/train").iterdir():
            write_distinct_copies(
                list(find_photos(class_path)),
                count // 3,
                work / f"classes-{count}" / class_path.name,
            )
        return work / f"classes-{count}"

    healthy, field = (
        create_photo_writer("beans/train/healthy"),
        create_photo_writer("plantdoc/train/images"),
    )
    out = "--out", work / "out"
    commands = {
        "diagnose": (100, field, ("--json",)),
        "diagnose --model fast": (100, field, ("--json",)),
        "survey": (100, field, out),
        "anomaly fit": (68, healthy, ("--overwrite", "--out", work / "anomaly")),
        "anomaly score": (68, healthy, ("--json", "--model", work / "anomaly")),
        "cluster": (68, healthy, ()),
        "teach": (30, write_classes, out),
        "audit": (60, write_classes, out),
        "severity measure": (20, create_photo_writer("coffee-masks/train/images"), ("--json",)),
    }
    rows = []
    for name, (count, write_inputs, options) in commands.items():
        runs = []
        for size in (10 * count, count):  # so that the usual model is the one that scores
            shutil.rmtree(work / "out", ignore_errors=True)
            runs.append(time_command(*name.split(), write_inputs(size), *options))
        (tenfold, tenfold_memory), (usual, memory) = runs
        cells = f"{usual:.1f}", f"{tenfold:.1f}", f"{memory:.0f}", f"{tenfold_memory:.0f}"
        rows.append((f"`{name}`", count, *cells))
    header = "Command", "Photos", "Seconds", "At ten times", "Peak MB", "At ten times"
    yield "commands", format_table(header, rows)
