"""Sample sheets and learning curves, written while a GAN trains."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from leafscope.core.outputs import OutputRequest, guard_directory
from leafscope.imaging.drawing.contact_sheet import SheetTile, draw_contact_sheet
from leafscope.reporting import charts
from leafscope.reporting.environment import encode_base64_jpeg, render_template
from leafscope.synth import embeddings
from leafscope.synth.embeddings import ImageEmbedder, compute_distances, select_evenly
from leafscope.synth.task import GanTask
from leafscope.training.sources import DataSource, collect_labels
from leafscope.training.trainer import TrainingState

SHEET_FILE, CURVES_FILE = "sheet.jpg", "curves.html"
MAX_SHEET_CLASSES = 60
SAMPLES_PER_CLASS = 4  # generated leaves beside the real one


class GanMonitor:
    """Compares a GAN's leaves with the validation leaves of `source`, and reports in `directory`.

    Training processes receive a pickled copy, so it keeps no ONNX session.

    Attributes:
        held_out_labels: The label index (n,) of each validation leaf.
        real_distances: The distances of as many training leaves, a lower bound for a generator.
    """

    def __init__(self, directory: Path, request: OutputRequest, source: DataSource, side: int):
        self._directory, self._request = directory, request
        self._labels = collect_labels([source])
        embedder = ImageEmbedder(side)
        held_out = select_evenly(source.valid, embeddings.MAX_HELD_OUT)
        self._held_out_embeddings = embedder.embed_samples(held_out)
        indices = [self._labels.index(label) for sample in held_out for label in sample.labels]
        self.held_out_labels = np.array(indices, np.int64)
        training_embeddings = embedder.embed_samples(select_evenly(source.train, len(indices)))
        self.real_distances = compute_distances(self._held_out_embeddings, training_embeddings)
        examples = {label: sample for sample in source.train for label in sample.labels}
        crops = embeddings.load_leaf_crops(dict.fromkeys(examples.values()), side)
        self._real_leaves = {label: pixels for pixels, label in crops}

    def check_directory(self) -> None:
        """Raise `OutputError` before training if `record_validation` could not write its files."""
        with guard_directory(self._directory, self._request, backup=True) as output:
            output.check_files([CURVES_FILE, *(p.name for p in self._directory.glob("step-*.jpg"))])

    def record_validation(self, task: GanTask, state: TrainingState) -> None:
        """Append the current distances to `state`, and write a sample sheet and the curves."""
        images = task.generate_images(self.held_out_labels, state.step)
        generated = ImageEmbedder(task.config.side).embed_images(images)
        distances = compute_distances(self._held_out_embeddings, generated)
        state.validations.append({"step": state.step} | distances)
        files = self.render_files(task, state)
        with guard_directory(self._directory, self._request, backup=True) as output:
            (output.staging / f"step-{state.step:07}.jpg").write_bytes(files[SHEET_FILE])
            (output.staging / CURVES_FILE).write_bytes(files[CURVES_FILE])

    def render_files(self, task: GanTask, state: TrainingState) -> dict[str, bytes]:
        """Return the sample sheet and the page of curves by file name."""
        sheet, buffer = self._draw_sheet(task, state.step), io.BytesIO()
        sheet.save(buffer, "JPEG", quality=90)
        curves = {
            name: _render_chart(state.validations, [name], task.step_count, distance)
            for name, distance in self.real_distances.items()
        }
        curves["loss"] = _render_chart(state.curve, ["discriminator", "generator"], task.step_count)
        image = encode_base64_jpeg(sheet, max(sheet.size))
        page = render_template("gan.html", task=task, state=state, curves=curves, sheet=image)
        return {SHEET_FILE: buffer.getvalue(), CURVES_FILE: page.encode()}

    def _draw_sheet(self, task: GanTask, step: int) -> PIL.Image.Image:
        labels, side = self._labels[:MAX_SHEET_CLASSES], task.config.side
        images = task.generate_images(np.arange(len(labels)).repeat(SAMPLES_PER_CLASS), step)
        gap = np.zeros((side, side // 8, 3), np.uint8)
        rows = zip(labels, np.split(images, len(labels)), strict=True)
        tiles = [SheetTile(np.hstack([self._real_leaves[k], gap, *row]), k) for k, row in rows]
        title = f"{task.config.method}, step {step}, {side} pixels"
        subtitle = "In each row, one real leaf and then generated ones"
        return draw_contact_sheet(tiles, title, subtitle, 3, 520)


def _render_chart(
    rows: Sequence[dict[str, float]], names: list[str], step_count: int, bound: float | None = None
) -> str:
    """Plot the values `names` of `rows` against the step, with a reference line at `bound`."""
    axes, steps = charts.create_axes("Step", "", (0, step_count), None), [r["step"] for r in rows]
    for index, name in enumerate(names):
        values = [row[name] for row in rows]
        axes.plot(steps, values, label=name, **charts.get_line_style(index, index))
    if bound is not None:
        axes.axhline(bound, **charts.REFERENCE_LINE_STYLE)
    axes.update_datalim([(0, 0)])
    axes.legend()
    return charts.render_svg(axes)
