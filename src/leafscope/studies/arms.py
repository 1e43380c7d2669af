"""The training data of each arm of the lab-to-field experiment."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from leafscope.baselines.cache_keys import compute_key
from leafscope.baselines.dataset import find_dominant_label
from leafscope.core.errors import DatasetError
from leafscope.core.files import hash_file, sanitise_filename
from leafscope.core.types import Sample
from leafscope.datasets.origins import SyntheticOrigins
from leafscope.inference.model_directory import locate_model
from leafscope.studies.config import LAB_ARM, MIXED_ARM
from leafscope.studies.records import ExperimentRunner
from leafscope.synth import composition, generation
from leafscope.synth.model import GENERATOR_FILE, GeneratorModel
from leafscope.synth.output import REPORT_FILE
from leafscope.training import sources
from leafscope.training.sources import DataSource, collect_labels, hash_samples

SYNTHETIC_DIRECTORY = "synthetic"


class StudyArms:
    """Selects, and if necessary generates, the data of each arm.

    Attributes:
        labels: The classes that the field and lab photos share.
        field: The field photos, restricted to `labels` as in the paper.
        lab: The lab photos, restricted likewise.
        filter_reports: The `synth generate` report of each generator arm that has been used.
    """

    def __init__(self, runner: ExperimentRunner, lab: DataSource) -> None:
        field, lab = sources.remove_held_out_photos([runner.field, lab], runner.log)
        self.labels = sorted({*collect_labels([field])} & {*collect_labels([lab])})
        if len(self.labels) < 2:
            raise DatasetError(f"{field.name} and {lab.name} share fewer than two classes")
        self.field, self.lab = _keep_labels(field, self.labels), _keep_labels(lab, self.labels)
        self.filter_reports: dict[str, Any] = {}
        self._runner, self._arms, self._unrestricted_field = runner, runner.config.synthetic, field
        self._synthetic_sources: dict[Path, DataSource] = {}
        for arm in self._arms.values():
            if arm.generator:
                GeneratorModel(arm.generator)  # fail now if the directory is not a generator

    def list_sources(self, name: str, fraction: float, seed: int) -> list[DataSource]:
        """Return an arm's data, with `fraction` of the field photos. The first source validates."""
        if name == LAB_ARM:
            return [self.lab]
        field = replace(self.field, train=sample_by_class(self.field.train, fraction, seed))
        if name == MIXED_ARM:
            return [field, self.lab]
        if generator := self._arms[name].generator:
            return [field, self.lab, *self._generate_leaves(name, generator, field)]
        directory = self._arms[name].folder or self._compose_scenes(name, field)
        if fraction < 1:
            # A file that is both inside and outside the arm's photos counts as inside.
            used = set(SyntheticOrigins.from_directory(directory).photos)
            allowed = SyntheticOrigins.from_samples(field.train).photos
            description = f"outside the {fraction:.0%} of field photos that this arm has"
            forbidden = SyntheticOrigins(photos=tuple(used.difference(allowed)))
            forbidden.check_no_overlap(self._unrestricted_field.train, directory, description)
        return [field, self.lab, self._read_synthetic_source(directory)]

    def _generate_leaves(self, name: str, model: Path, field: DataSource) -> list[DataSource]:
        """Generate once, from the lab photos alone; each run takes its own quota of each class."""
        arm, model_hash = self._arms[name], hash_file(locate_model(model) / GENERATOR_FILE)
        out, log = self._get_directory(name, arm.gate, arm.most, model_hash), self._runner.log
        if not out.exists() and name not in self.filter_reports:
            generator, count_range = GeneratorModel(model), (arm.most, arm.most)
            writer = generation.GeneratedLeafWriter(generator, [self.lab], count_range, log)
            try:
                writer.write_leaves(out, arm.gate, self._runner.progress, seed=0, overwrite=False)
            except generation.AllRejectedError as error:
                log(f"{name}: {error}")
                self.filter_reports[name] = {"share_kept": 0, "distances": {}, "classes": []}
        if not out.exists():
            return []
        self.filter_reports[name] = json.loads((out / REPORT_FILE).read_bytes())
        counts = Counter(label for s in (*field.train, *self.lab.train) for label in s.labels)
        quotas = generation.compute_quotas(counts, arm.fewest, arm.most)
        source = self._read_synthetic_source(out)
        by_label = ([s for s in source.train if s.label == k][: quotas[k]] for k in self.labels)
        return [replace(source, train=tuple(sample for group in by_label for sample in group))]

    def _compose_scenes(self, name: str, field: DataSource) -> Path:
        arm = self._arms[name]
        pool = composition.LeafPool(self.lab.train, arm.masks)
        mask_hashes = [hash_file(path) for path in pool.masks.values()]
        out = self._get_directory(name, arm.scenes, mask_hashes, hash_samples(field.train))
        if arm.scenes and not out.exists():
            composition.write_scenes(pool, field.train, out, arm.scenes, self._runner.progress)
        return out

    def _get_directory(self, name: str, *inputs: object) -> Path:
        key = compute_key(inputs, hash_samples(self.lab.train))
        return self._runner.out / SYNTHETIC_DIRECTORY / f"{sanitise_filename(name)}-{key[:10]}"

    def _read_synthetic_source(self, directory: Path) -> DataSource:
        if directory not in self._synthetic_sources:
            real_sources = [self._unrestricted_field, self.lab]
            (source,) = sources.read_synthetic_sources(directory, real_sources, self._runner.log)
            self._synthetic_sources[directory] = _keep_labels(source, self.labels)
        return self._synthetic_sources[directory]


def sample_by_class(samples: Sequence[Sample], fraction: float, seed: int) -> tuple[Sample, ...]:
    """Return a random `fraction` of each class's samples, and at least one, in their order."""
    groups = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(samples)):
        groups[find_dominant_label(samples[index])].append(index)
    selected = (group[: max(1, round(fraction * len(group)))] for group in groups.values())
    return tuple(samples[index] for index in sorted(i for group in selected for i in group))


def _keep_labels(source: DataSource, labels: Collection[str]) -> DataSource:
    """Remove the boxes with other labels, and the samples that then have no label."""

    def filter_split(samples: Sequence[Sample]) -> tuple[Sample, ...]:
        return tuple(
            replace(sample, boxes=sample.boxes[is_kept]) if sample.boxes else sample
            for sample in samples
            if (is_kept := np.array([label in labels for label in sample.labels], bool)).any()
        )

    train, valid, test = map(filter_split, (source.train, source.valid, source.test))
    return replace(source, train=train, valid=valid, test=test)
