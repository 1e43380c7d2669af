"""Evaluation of a diagnosis model on data sets, or on given samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from leafscope.core.errors import DatasetError
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Sample
from leafscope.datasets.notes import format_names
from leafscope.diagnosis.evaluation.class_matching import ClassMatcher
from leafscope.diagnosis.evaluation.outcomes import DiagnosisOutcome, collect_outcomes
from leafscope.diagnosis.evaluation.selective import average_sources
from leafscope.diagnosis.evaluation.sources import EvaluationSource, read_sources
from leafscope.diagnosis.evaluation.summary import summarise_detections, summarise_outcomes
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.tiling import Tiles
from leafscope.knowledge.labels import NO_LEAF, get_crop
from leafscope.metrics.evaluation import Evaluation


def evaluate_diagnosis_model(
    model: Model,
    paths: Sequence[Path],
    crops: Sequence[str],
    split: str | None,
    unknown_classes: bool,
    tiles: Tiles,
    progress: ProgressCallback,
) -> Evaluation:
    """Evaluate `model` on the pooled data sets in `paths`, and on each; see `read_sources`."""
    tiles = model.check_tiles(tiles)
    sources, notes = read_sources(model.spec, paths, crops, split, unknown_classes)
    outcomes, rows = list[DiagnosisOutcome](), list[dict[str, Any]]()
    for source in sources:
        try:
            source_outcomes, skipped = _collect_source_outcomes(model, source, progress, tiles)
        except DatasetError as error:
            # An unreadable source, such as a multispectral one, must not discard the other results.
            if not outcomes and source is sources[-1]:
                raise
            notes.append(f"Skipped a source: {error}")
            continue
        summary = _summarise_model(model.spec, source_outcomes)
        outcomes += source_outcomes
        rows.append({"name": source.name, "split": source.split, "photos": summary["photos"]})
        rows[-1]["metrics"] = summary["metrics"]
        prefix = f"{source.name}: " if len(sources) > 1 else ""
        notes += [prefix + note for note in (*source.notes, *skipped)]
    is_directory_of_sources = len(paths) == 1 < len(sources)
    names = [paths[0].resolve().name] if is_directory_of_sources else [s.name for s in sources]
    splits = ", ".join(dict.fromkeys(source.split for source in sources))
    if len(sources) > 1:
        summary = _summarise_model(model.spec, outcomes)
    result = _create_evaluation(model.spec, format_names(names), splits, summary, notes, outcomes)
    by_source = {"sources": rows, "source_mean": average_sources(row["metrics"] for row in rows)}
    return replace(result, summary=summary | by_source)


def evaluate_samples(
    model: Model,
    samples: Sequence[Sample],
    dataset: str,
    split: str,
    notes: Sequence[str],
    progress: ProgressCallback,
) -> Evaluation:
    """Evaluate `model` on `samples`. `dataset`, `split` and `notes` are copied to the result."""
    source = EvaluationSource(dataset, split, samples)
    outcomes, skipped = _collect_source_outcomes(model, source, progress)
    summary = _summarise_model(model.spec, outcomes)
    return _create_evaluation(model.spec, dataset, split, summary, [*notes, *skipped], outcomes)


def _collect_source_outcomes(
    model: Model, source: EvaluationSource, progress: ProgressCallback, tiles: Tiles = "auto"
) -> tuple[list[DiagnosisOutcome], list[str]]:
    outcomes, skipped = collect_outcomes(model, source.samples, progress, tiles)
    if not outcomes:
        causes = " ".join(skipped[:3])
        raise DatasetError(f"no photo in '{source.split}' of {source.name} could be read. {causes}")
    return outcomes, skipped


def _summarise_model(spec: ModelSpec, outcomes: Sequence[DiagnosisOutcome]) -> dict[str, Any]:
    if spec.is_class_agnostic:
        return summarise_detections(outcomes, "leaf" if "leaf" in spec.labels else "area")
    return summarise_outcomes(outcomes, ClassMatcher(spec))


def _create_evaluation(
    spec: ModelSpec,
    dataset: str,
    split: str,
    summary: dict[str, Any],
    notes: Sequence[str],
    outcomes: Sequence[DiagnosisOutcome],
) -> Evaluation:
    """Return the result, with notes on the classes that the model or the data set lacks."""
    notes, labels = list(notes), set(spec.labels)
    present = {label for outcome in outcomes for label in outcome.sample.labels} - {NO_LEAF}
    if spec.is_class_agnostic:
        if not summary["metrics"]:
            raise DatasetError(f"{spec.name} only draws boxes, and {dataset} has none")
    else:
        if unknown := sorted(present - labels):
            notes.append(
                f"The model does not know, so accuracy leaves out: {format_names(unknown)}."
            )
        crops = set(map(get_crop, present & labels))
        if absent := sorted(label for label in labels - present if get_crop(label) in crops):
            notes.append(f"Not measured, for lack of photos: {format_names(absent)}.")
    return Evaluation(spec.name, dataset, split, summary, tuple(notes), tuple(outcomes))
