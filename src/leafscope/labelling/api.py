"""`label` and its session, which the command line and the web page both drive."""

import os
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from leafscope.core.errors import DatasetError, UsageError
from leafscope.core.outputs import guard_artifact_file, reserve_artifact
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.core.types import Image
from leafscope.datasets import read_dataset
from leafscope.datasets.conditions import CONDITION_SEPARATOR
from leafscope.datasets.notes import format_relative_path
from leafscope.diagnosis.model import Model
from leafscope.fewshot.api import teach_samples
from leafscope.fewshot.options import FewShotOptions
from leafscope.imaging.bands.composites import read_preview
from leafscope.imaging.camera import Camera
from leafscope.inference.embeddings import LeafEmbeddings
from leafscope.inference.model_directory import reserve_model_directory
from leafscope.knowledge.labels import NO_LEAF, LabelMatcher, is_healthy
from leafscope.labelling import exporter
from leafscope.labelling.annotations import create_sample, get_photo_labels
from leafscope.labelling.exporter import LabelledPhoto
from leafscope.labelling.image_index import ImageIndex
from leafscope.labelling.importer import compute_changes
from leafscope.labelling.learner import ActiveLearner, EmbeddingPool
from leafscope.labelling.sampling import QueryReason
from leafscope.labelling.store import LabelStore, LeafAnnotation, PhotoAnnotation
from leafscope.reporting.csv_writer import open_csv_writer

STORE_FILE = "leafscope-labels.sqlite"
SCHEMA_VERSION = 1
MAX_NAME_LENGTH = 100
QUERY_BATCH_SIZE = 6  # photos between two refits


@dataclass(frozen=True)
class LabelProposal:
    """The model's prediction for one photo. It is never recorded as a label.

    Attributes:
        photo: The photo's path relative to the labelled directory.
        model_labels: The conditions, the main one first; empty until two classes have labels.
        confidence: The probability of the main condition.
        sure: Whether the prediction is confident and the photo resembles the labelled ones.
        why: The reason why `LabellingSession.next` selected the photo.
    """

    photo: str
    model_labels: tuple[str, ...] = ()
    confidence: float | None = None
    sure: bool = False
    why: QueryReason | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `label --next` prints."""
        return {
            "schema": SCHEMA_VERSION,
            "photo": self.photo,
            "model_labels": list(self.model_labels),
            "confidence": self.confidence,
            "sure": self.sure,
            "why": self.why,
        }


@dataclass(frozen=True)
class LabelCounts:
    """The progress of a session.

    Attributes:
        photos: The number of different photos that may be labelled.
        labelled: Those that have labels.
        skipped: Those that were skipped.
        missing: Labelled photos that were removed or modified. Their labels are kept.
        classes: The number of photos with each label.
    """

    photos: int
    labelled: int
    skipped: int
    missing: int
    classes: dict[str, int]


class LabellingSession:
    """The photos of one directory, their labels so far, and a model that selects the next ones.

    Attributes:
        store: The annotations.
        index: The directory's photos.
    """

    def __init__(self, root: Path, store: Path, camera: Camera, progress: ProgressCallback) -> None:
        self.store = LabelStore(store)
        self.index = ImageIndex(root, self.store, camera, progress)
        self._last_fit: tuple[dict[str, PhotoAnnotation], ActiveLearner] | None = None

    def next(self, count: int = QUERY_BATCH_SIZE) -> list[LabelProposal]:
        """Select the most informative photos, with a model refitted to all labels so far.

        Args:
            count: The maximum number of photos.

        Returns:
            A proposal for each selected photo; none once all are labelled or skipped.
        """
        learner = self._fit_learner()
        return self._create_proposals(learner, dict(learner.select_queries(count)))

    def read_preview(self, photo: str | Path, min_pixels: int) -> Image:
        """Return `photo` in 8-bit RGB, with about `min_pixels` pixels or more."""
        path = self.index.paths[self.get_key(photo)]
        return read_preview(partial(self.index.camera.read, path), min_pixels)

    def answer(self, photo: str | Path, *labels: str) -> None:
        """Record a photo's labels, and commit them at once.

        Args:
            photo: The photo's path, absolute or relative to the labelled directory.
            *labels: Its conditions, the main one first. With none, the photo is skipped.

        Raises:
            UsageError: `photo` is not in the directory, a label is not a valid class name, or a
                healthy label or `no_leaf` is combined with another.
        """
        labels = tuple(dict.fromkeys(map(_normalise_label, labels)))
        if len(labels) > 1 and any(is_healthy(label) or label == NO_LEAF for label in labels):
            raise UsageError(f"one leaf cannot be {' and '.join(labels)}")
        annotation = (LeafAnnotation(labels=labels),) if labels else ()
        self._add_annotations({self.get_key(photo): annotation})

    def undo(self) -> list[str]:
        """Revert the last answer or import.

        Returns:
            The names of the affected photos.
        """
        keys = self.store.undo_step()
        return [self.index.get_name(key) for key in keys if key in self.index.paths]

    def labels(self) -> dict[str, tuple[str, ...]]:
        """List the labels that people have given.

        Returns:
            Each labelled photo's conditions, the main one first, by name.
        """
        annotations = self._read_annotations().items()
        labels = {key: get_photo_labels(leaves) for key, leaves in annotations if leaves}
        return {self.index.get_name(key): labels[key] for key in labels}

    def tally(self) -> LabelCounts:
        """Count the photos and labels.

        Returns:
            The numbers of labelled, skipped and missing photos, and of photos per class.
        """
        stored, keys = self.store.read_annotations(), set(self.index.keys_by_path.values())
        annotations = [annotation for key, annotation in stored.items() if key in self.index.paths]
        labels = [get_photo_labels(annotation) for annotation in annotations if annotation]
        return LabelCounts(
            photos=len(self.index.paths),
            labelled=len(labels),
            skipped=len(annotations) - len(labels),
            missing=sum(bool(annotation) for key, annotation in stored.items() if key not in keys),
            classes=dict(sorted(Counter(label for row in labels for label in row).items())),
        )

    def accuracy(self) -> float | None:
        """Cross-validate the model on the labelled photos.

        Returns:
            The accuracy, or None until two classes have labels. It is pessimistic, because `next`
            selects hard cases.
        """
        return self._fit_learner().accuracy

    def proposals(self) -> list[LabelProposal]:
        """Predict the labels of the remaining photos.

        Returns:
            A proposal for every readable photo without a label.

        Raises:
            DatasetError: Fewer than two classes have labels.
        """
        learner, annotations = self._fit_learner(), self._read_annotations()
        if not learner.fit_result:
            raise DatasetError("label photos of two classes first")
        rows = [row for row, key in enumerate(self._keys) if not annotations.get(key)]
        return self._create_proposals(learner, dict.fromkeys(rows))

    def import_labels(self, dataset: str | Path) -> list[str]:
        """Import the labels of a data set's photos that are also in this directory, as one step.

        Args:
            dataset: A data set in any layout that `read_dataset` reads.

        Returns:
            The data set's notes, and a sentence that summarises the import.

        Raises:
            DatasetError: The data set is unreadable or model-labelled, or shares no photo.
        """
        data = read_dataset(dataset)
        changes, counts = compute_changes(data, self.index, self._read_annotations())
        self._add_annotations(changes)
        summary = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
        return [*data.notes, f"Imported photos: {summary}."]

    def export(
        self,
        out: str | Path,
        layout: str = "csv",
        *,
        proposals: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write the labels as a data set.

        Args:
            out: A CSV file; for another `layout`, a new or empty directory outside this one.
            layout: `csv`, `folders`, `yolo` or `coco`. The last three copy the photos.
            proposals: Write the model's proposals for the unlabelled photos instead.
            overwrite: Replace an existing CSV file.

        Returns:
            The number of exported photos.

        Raises:
            UsageError: `layout` is unknown, or `out` exists or does not suit it.
            DatasetError: There is nothing to export.
        """
        out = Path(out)
        if layout not in exporter.LAYOUTS:
            raise UsageError(f"the formats are {', '.join(exporter.LAYOUTS)}, not '{layout}'")
        if layout == "csv":
            if out.suffix.lower() != ".csv":
                raise UsageError(f"{out} does not end in .csv; for a directory, give its --format")
            guard = guard_artifact_file(out, overwrite)
            with guard as path, open_csv_writer(path, exporter.COLUMNS) as write_rows:
                photos = self._select_photos(layout, proposals)
                write_rows(exporter.format_csv_rows(photos, out.absolute().parent))
        elif out.resolve().is_relative_to(self.index.root.resolve()):
            raise UsageError(f"the copies must go outside {self.index.root}, not in {out}")
        else:
            with reserve_artifact(out, exporter.check_export_directory):
                exporter.write_layout(photos := self._select_photos(layout, proposals), out, layout)
        return len(photos)

    def _select_photos(self, layout: str, proposals: bool) -> list[LabelledPhoto]:
        photos = self.list_photos(proposals, add_boxes=layout in exporter.BOX_LAYOUTS)
        # Only the CSV layout has a column that marks an uncertain proposal.
        if not (photos := [p for p in photos if layout == "csv" or p.is_confident is not False]):
            raise DatasetError(f"found no {'sure proposals' if proposals else 'labels'} to export")
        return photos

    def list_photos(self, proposals: bool = False, add_boxes: bool = False) -> list[LabelledPhoto]:
        """Return people's labels or else `proposals`; `add_boxes` detects missing boxes."""
        paths, photos = self.index.paths, {}
        if proposals:
            for proposal in self.proposals():
                key = self.get_key(proposal.photo)
                leaf = LeafAnnotation(labels=proposal.model_labels)
                photos[key] = LabelledPhoto(paths[key], (leaf,), proposal.confidence, proposal.sure)
        else:
            stored = self._read_annotations().items()
            photos = {key: LabelledPhoto(paths[key], leaves) for key, leaves in stored if leaves}
        keys = [key for key, photo in photos.items() if photo.annotation[0].box is None]
        if keys and add_boxes:
            for key, main_leaf in self.index.embed_photos(keys).items():
                photos[key] = replace(photos[key], detected_box=tuple(main_leaf.box.tolist()))
        return list(photos.values())

    def teach(self, out: str | Path, **options: Any) -> Model:
        """Fit a few-shot model to the labels that people have given.

        Args:
            out: The model directory to write.
            **options: `add`, `crop`, `healthy`, `no_healthy`, `overwrite` or `on_skip`, as for
                `leafscope.teach`.

        Returns:
            The model, loaded from `out`.

        Raises:
            LeafscopeError: In the same cases as `leafscope.teach`.
        """
        camera, progress = self.index.camera, self.index.progress
        settings = FewShotOptions(Path(out), camera=camera, progress=progress, **options)
        with reserve_model_directory(settings.out, settings.overwrite):
            samples = [create_sample(p.path, p.annotation) for p in self.list_photos()]
            return teach_samples(samples, self.index.bundle, settings)

    def get_key(self, photo: str | Path) -> str:
        """Look up an indexed photo's key by its name, which is never opened as a path."""
        if (key := self._keys_by_name.get(Path(photo).as_posix())) is None:
            raise UsageError(f"{photo} is not one of the photos in {self.index.root}")
        return key

    def _read_annotations(self) -> dict[str, PhotoAnnotation]:
        annotations = self.store.read_annotations()
        return {key: annotations[key] for key in self.index.paths if key in annotations}

    def _add_annotations(self, annotations: Mapping[str, PhotoAnnotation]) -> None:
        entries = ((key, self.index.get_name(key), leaves) for key, leaves in annotations.items())
        self.store.add_annotations(entries)

    def _fit_learner(self) -> ActiveLearner:
        """Return the last learner, unless the annotations have changed since."""
        annotations = self._read_annotations()
        if not self._last_fit or self._last_fit[0] != annotations:
            keys = enumerate(self._keys)
            labels = {row: get_photo_labels(annotations[k]) for row, k in keys if k in annotations}
            self._last_fit = annotations, ActiveLearner(self._pool, labels)
        return self._last_fit[1]

    def _create_proposals(
        self, learner: ActiveLearner, reasons: Mapping[int, QueryReason | None]
    ) -> list[LabelProposal]:
        """Return a proposal for each row in `reasons`."""
        return [
            LabelProposal(self.index.get_name(self._keys[row]), *prediction, reasons[row])
            for row, prediction in zip(reasons, learner.predict_labels(list(reasons)), strict=True)
        ]

    @cached_property
    def _keys_by_name(self) -> dict[str, str]:
        return {
            name: key
            for path, key in self.index.keys_by_path.items()
            if key in self.index.paths
            for name in (format_relative_path(self.index.root, path), path.as_posix())
        }

    @cached_property
    def _keys(self) -> list[str]:
        """The readable photos, in the order of the pool's rows."""
        return list(self.index.embed_photos(list(self.index.paths)))

    @cached_property
    def _pool(self) -> EmbeddingPool:
        embeddings = [leaf.embedding for leaf in self.index.embed_photos(self._keys).values()]
        return EmbeddingPool(LeafEmbeddings.from_parts(embeddings), self.index.bundle)


def label(
    folder: str | Path,
    *,
    store: str | Path | None = None,
    camera: Camera | None = None,
    progress: ProgressCallback = ignore_progress,
) -> LabellingSession:
    """Start or resume labelling a directory of photos.

    Args:
        folder: The directory, which is searched recursively. Photos under `test` are excluded.
        store: The SQLite file for the labels. The default is `leafscope-labels.sqlite` in `folder`.
        camera: How multispectral files are read.
        progress: Receives each long iteration.

    Returns:
        The session, with any labels that are already in the store.

    Raises:
        DatasetError: `folder` is not a directory or has no photos, or `store` is another file.
        UsageError: `folder` is read-only and `store` is not given.
    """
    root = Path(folder).absolute()
    if not root.is_dir():
        raise DatasetError(f"{folder} is not a directory")
    if not (store or os.access(root, os.W_OK)):
        raise UsageError(f"{folder} cannot be written to; keep the labels elsewhere with --store")
    store_path = Path(store or root / STORE_FILE).absolute()
    return LabellingSession(root, store_path, camera or Camera(), progress)


def _normalise_label(label: str) -> str:
    name, separator = unicodedata.normalize("NFC", " ".join(label.split())), CONDITION_SEPARATOR
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()) or separator in name:
        raise UsageError(f"a class name has 1 to {MAX_NAME_LENGTH} characters, and no {separator}")
    return LabelMatcher([NO_LEAF])(name)
