"""The public function `export`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from leafscope.core.errors import UsageError
from leafscope.core.outputs import guard_artifact_file
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.diagnosis.api import load
from leafscope.diagnosis.manifest import BASELINE_FILE, DEFAULT_MODEL
from leafscope.diagnosis.model import Model
from leafscope.exporting.graph import build_graph
from leafscope.exporting.parity import ParityReport, check_parity
from leafscope.imaging.types import ImageSource
from leafscope.inference.model_directory import list_model_files


@dataclass(frozen=True)
class ExportResult(ParityReport):
    """The `path` of the exported file, and the outcome of its parity check."""

    path: Path


def export(
    model: str | Path | Model = DEFAULT_MODEL,
    *,
    out: str | Path,
    check: ImageSource | Iterable[ImageSource] = (),
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> ExportResult:
    """Write a diagnosis model as one ONNX file that maps pixels to decisions.

    Args:
        model: A shipped model's name, a model directory or a loaded model.
        out: The file to write; its name must end in `.onnx`.
        check: Photos on which to compare the file with the model before it is written. Generated
            images are used if there are none.
        overwrite: Whether to replace an existing file.
        progress: Reports the progress of the comparison.

    Returns:
        The path and the outcome of the comparison.

    Raises:
        ImageError: If none of the photos in `check` can be read.
        ModelError: If the model cannot be loaded, or the file disagrees with it on too many images.
        UsageError: If `out` is unsuitable, or the model is a baseline or needs camera settings.
    """
    out = Path(out)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UsageError(f"{out} must be the name of a file that ends in .onnx")
    model = model if isinstance(model, Model) else load(model)
    spec = model.spec
    if any(map(list_model_files, out.resolve().parents)):
        raise UsageError(f"{out} is inside a model directory; write it somewhere else")
    if spec.baseline:
        raise UsageError(f"{spec.name} is a published method, whose graph is its {BASELINE_FILE}")
    if spec.taught and spec.taught.reader:
        raise UsageError(f"{spec.name} needs a camera's settings, which an ONNX file cannot apply")

    with guard_artifact_file(out, overwrite) as temporary_path:
        graph, photos = build_graph(model), list(model.expand_sources(check))
        tracked_photos = progress(photos, len(photos), "Comparing") if photos else None
        report = check_parity(model, graph, tracked_photos)
        temporary_path.write_bytes(graph)
    return ExportResult(report.checked_count, report.mismatches, report.unread, out)
