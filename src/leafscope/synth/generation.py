"""`synth generate`: add generated leaves that pass the quality filter to the rare classes."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from leafscope.core.errors import DatasetError, UsageError
from leafscope.core.files import sanitise_filename, write_text
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.core.types import Array
from leafscope.datasets.origins import SyntheticOrigins
from leafscope.imaging.metadata.provenance import save_synthetic
from leafscope.reporting.csv_writer import open_csv_writer
from leafscope.synth import embeddings, output
from leafscope.synth.embeddings import compute_distances, select_evenly, select_real_samples
from leafscope.synth.model import GeneratorModel
from leafscope.synth.quality_filter import MIN_REAL_LEAVES, REJECTION_REASONS, QualityFilter
from leafscope.training import sources as data_sources

DEFAULT_MIN_COUNT, DEFAULT_MAX_COUNT = 100, 300  # leaves per class
MAX_ATTEMPTS = 3  # generated leaves per requested leaf
BATCH_SIZE = 25


class AllRejectedError(DatasetError):
    """The quality filter rejected every generated leaf."""


def generate(
    dataset: str | Path,
    *,
    model: str | Path,
    out: str | Path,
    lab: str | Path | None = None,
    fewest: int = DEFAULT_MIN_COUNT,
    most: int = DEFAULT_MAX_COUNT,
    gate: bool = True,
    seed: int = 0,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
) -> dict[str, Any]:
    """Write generated leaves that balance the classes of a training split.

    Args:
        dataset: The data set whose class frequencies set the number of leaves.
        model: A model directory from `synth.train`.
        out: The directory to write.
        lab: The generator's own data set, if it is not `dataset`. It counts towards the class
            frequencies, and the quality filter compares with its leaves.
        fewest: Number of leaves for the most frequent class.
        most: Number of leaves for the rarest class.
        gate: Drop the leaves that fail the quality filter. If False they are only counted.
        seed: Seed of the noise and of an automatic split.
        overwrite: Replace synthetic images in `out`.
        progress: Wraps long iterations, to report their progress.
        log: Receives messages.

    Returns:
        The content of `report.json`: counts for each class, and distances to real leaves.

    Raises:
        UsageError: `fewest`, `most` or `seed` is out of range.
        DatasetError: The data has too few real leaves of the generator's classes, the generator
            was trained on held-out photos, no leaf passes the filter, or `out` cannot be replaced.
        ModelError: `model` is not a generator.
    """
    if seed < 0:
        raise UsageError(f"seed must be at least 0, not {seed}")
    with output.reserve_dataset_directory(out := Path(out), overwrite):
        generator = GeneratorModel(model)
        sources = [data_sources.read_source(dataset, "field", seed, log)]
        sources += [data_sources.read_source(lab, "lab", seed, log)] if lab else []
        sources = data_sources.remove_held_out_photos(sources, log)
        writer = GeneratedLeafWriter(generator, sources, (fewest, most), log)
        return writer.write_leaves(out, gate, progress, seed, overwrite)


def compute_quotas(counts: Mapping[str, int], fewest: int, most: int) -> dict[str, int]:
    """Interpolate from `most` leaves for the rarest class to `fewest` for the most frequent."""
    if not 0 <= fewest <= most or most < 1:
        raise UsageError(f"fewest ({fewest}) must be from 0 to most, and most ({most}) at least 1")
    low, high = min(counts.values()), max(counts.values())
    if low == high:
        return dict.fromkeys(counts, max(fewest, 1))
    return {k: round(fewest + (most - fewest) * (high - counts[k]) / (high - low)) for k in counts}


class GeneratedLeafWriter:
    """Sets each class's quota from `sources`, and fits the quality filter to the last of them."""

    def __init__(
        self,
        generator: GeneratorModel,
        sources: Sequence[data_sources.DataSource],
        count_range: tuple[int, int],
        log: Callable[[str], None],
    ) -> None:
        self._generator, self._valid, spec = generator, sources[-1].valid, generator.spec
        generator_origins = data_sources.check_origins(generator.directory, sources)
        samples = select_real_samples(sample for source in sources for sample in source.train)
        counts = Counter(label for sample in samples for label in sample.labels)
        if unknown := sorted(counts.keys() - {*spec.labels}):
            log(f"The generator does not know: {', '.join(unknown)}.")
        self._real_counts = {label: counts[label] for label in spec.labels if label in counts}
        if not self._real_counts:
            raise DatasetError(f"{spec.name} generates none of the classes of {sources[0].name}")
        quotas = compute_quotas(self._real_counts, *count_range)
        real_samples = select_real_samples(sources[-1].train)
        self._origins = SyntheticOrigins.from_samples(real_samples, generator_origins)
        self._embedder = embeddings.ImageEmbedder(spec.recipe.side)
        self._filter = QualityFilter(real_samples, self._embedder)
        if rare := sorted(quotas.keys() - {*self._filter.labels}):
            names = ", ".join(rare)
            problem = f"{sources[-1].name} has under {MIN_REAL_LEAVES} real leaves of {names}"
            if len(rare) == len(quotas):
                raise DatasetError(f"{problem}; give the generator's own data set with --lab")
            log(f"Left out, since {problem}.")
        self._quotas = {k: quota for k, quota in quotas.items() if quota and k not in rare}

    def write_leaves(
        self, out: Path, gate: bool, progress: ProgressCallback, seed: int, overwrite: bool
    ) -> dict[str, Any]:
        """Write the leaves with their labels and the report, and return the report."""
        rows: list[dict[str, str]] = []
        classes, all_embeddings, kept_embeddings = [], [], []
        with output.write_dataset(out, self._origins, overwrite) as staging:
            quotas = progress(self._quotas.items(), len(self._quotas), "Generating")
            for index, (label, quota) in enumerate(quotas):
                counts = Counter(dict.fromkeys(["drawn", "kept", *REJECTION_REASONS], 0))
                limit = quota * (MAX_ATTEMPTS if gate else 1)
                for pixels, (embedding, reasons) in self._generate_candidates(label, limit, seed):
                    counts.update(["drawn", *reasons])
                    all_embeddings.append(embedding)
                    if not (gate and reasons):
                        directory = staging / f"{index}-{sanitise_filename(label)}"
                        path = save_synthetic(pixels, directory, len(rows))
                        rows.append({"path": path.relative_to(staging).as_posix(), "label": label})
                        kept_embeddings.append(embedding)
                        counts["kept"] += 1
                    if counts["kept"] == quota:
                        break
                real_count = self._real_counts[label]
                classes.append({"label": label, "real": real_count, "wanted": quota, **counts})
            if not rows:
                raise AllRejectedError(
                    f"none of {len(all_embeddings)} generated leaves passed the quality filter; "
                    "train the generator longer, or pass --no-gate to inspect them"
                )
            report = {
                "schema": 1,
                "generator": self._generator.spec.name,
                "gated": gate,
                "share_kept": len(rows) / len(all_embeddings),
                "distances": self._compare_with_held_out(all_embeddings, kept_embeddings),
                "classes": classes,
            }
            write_text(staging / output.REPORT_FILE, json.dumps(report, indent=1))
            with open_csv_writer(staging / output.LABELS_FILE, ["path", "label"]) as write_rows:
                write_rows(rows)
        return report

    def _generate_candidates(self, label: str, count: int, seed: int) -> Iterator[Any]:
        """Yield each image with its result from `QualityFilter.check_images`, in lazy batches."""
        for start in range(0, count, BATCH_SIZE):
            indices = range(start, min(start + BATCH_SIZE, count))
            images = self._generator.generate_images(label, indices, seed)
            yield from zip(images, self._filter.check_images(label, images), strict=True)

    def _compare_with_held_out(self, generated: list[Array], kept: list[Array]) -> dict[str, Any]:
        valid = select_real_samples(s for s in self._valid if {*s.labels} <= {*self._quotas})
        reference = self._embedder.embed_samples(select_evenly(valid, embeddings.MAX_HELD_OUT))
        if min(len(kept), len(reference)) < 2:
            return {}
        # The sets have equal sizes, because the Fréchet distance depends on the size.
        sets = {"drawn": select_evenly(generated, len(kept)), "kept": kept}
        return {name: compute_distances(reference, np.array(rows)) for name, rows in sets.items()}
