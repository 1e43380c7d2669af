"""Accuracy on sources that were left out of training, from file bytes to answer.

DATA and CORPUS are as in recipes/corpus.py. WORK keeps the models of each fold and the result of
each source, so the same command resumes. A changed model is scored again; after a change to the
inference code, delete WORK/results. Make every choice on the `valid` split.
"""

import argparse
import io
import json
import subprocess
import sys
import tarfile
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from common import BENCHMARK_DIRECTORY, format_table

import leafscope
from leafscope.cli.console import log_message
from leafscope.core.files import hash_file, write_directory_atomically, write_text
from leafscope.core.progress import ignore_progress
from leafscope.core.types import Sample
from leafscope.datasets import read_dataset
from leafscope.datasets.twins import twin_groups
from leafscope.diagnosis.evaluation import selective
from leafscope.diagnosis.evaluation.class_matching import ClassMatcher
from leafscope.diagnosis.evaluation.outcomes import collect_outcomes
from leafscope.diagnosis.evaluation.selective import PhotoAnswer, ScoredPhoto
from leafscope.imaging.discovery import find_photos
from leafscope.inference.model_directory import MANIFEST_FILE, locate_model
from leafscope.knowledge.labels import LabelMatcher, load_catalogue
from leafscope.reporting.environment import format_interval, format_percent

RECIPE_DIRECTORY = BENCHMARK_DIRECTORY.parent / "recipes"
sys.path.append(str(RECIPE_DIRECTORY))
import corpus  # noqa: E402

FOLDS = {
    1: (
        "rice_bd_hasan",
        "banana_mafi",
        "apple_pp",
        "maize_ccmt",
        "potato_ethiopia",
        "coffee_rocole",
    ),
    2: ("rice_paddydoctor", "banana_lsd"),
}
KNOWN_CROP_SOURCES = ("rice_sethy", "tomato_pdimg", "potato_pld", "grape_salento")
UNKNOWN_CROP_SOURCES = ("mango_leafbd", "cotton_noon", "wheat_rust_kaggle")
NEVER_TRAINED_SOURCES = KNOWN_CROP_SOURCES + UNKNOWN_CROP_SOURCES
TRAINING_SOURCES = (
    "plantdoc",
    *corpus.FIELD_SOURCES,
    "beans_ibean",
    "plantvillage",
    *corpus.LAB_SOURCES,
    "coffee_bracol",
)
RELEASE, RELEASE_COMMIT = "0.5.0", "2509668"
METHODS = ("field", "fast", RELEASE, "cnn")
CNN_FOLD = 1

ACCURACY_COLUMNS = {
    "macro_top1": "Macro top-1",
    "macro_top1_given_crop": "Given the crop",
    "answered": "Coverage",
    "right_when_answered": "Right when it answers",
}
DECLINED_COLUMNS = {
    "unknown_crop_declined": "Unknown crop",
    "unknown_condition_declined": "Unknown condition",
    "unknown_condition_declined_given_crop": "Unknown condition, given the crop",
}

Results = Mapping[str, Sequence[ScoredPhoto]]
"""The scored photos of each source."""


@dataclass(frozen=True)
class SourceBenchmark:
    """Builds the models and scores them. The fields are the command's arguments."""

    data: Path
    corpus: Path
    work: Path
    split: str
    max_photos: int | None = None
    cnn_size: str = "small"

    def get_model(self, method: str, fold: int | None) -> Path:
        """Return the model directory of `method`, building it if absent. `fold` None is shipped."""
        if method == RELEASE:
            return extract_release(self.work / RELEASE)
        if fold is None:
            return locate_model(method)
        directory = self.work / f"fold-{fold}"
        name, script, options = method, RECIPE_DIRECTORY / f"{method}.py", []
        if method == "cnn":
            name, script = f"cnn-{self.cnn_size}", BENCHMARK_DIRECTORY / "cnn_peer.py"
            options = ["--size", self.cnn_size]
        if not (directory / name / MANIFEST_FILE).exists():
            command = [sys.executable, script, self.data, self.corpus, directory, *options]
            subprocess.run([*command, "--exclude", *FOLDS[fold]], check=True, stdout=sys.stderr)
        return directory / name

    def score_sources(self, method: str, fold: int | None, sources: Sequence[str]) -> Results:
        """Return the results of the model `get_model(method, fold)`, from the cache if possible."""
        directory = self.get_model(method, fold)
        # The manifest has the thresholds and the hash of every network.
        key = f"{hash_file(directory / MANIFEST_FILE)[:12]}-{self.max_photos or 'all'}"
        model_name = f"{method}-fold-{fold}" if fold else method
        results, model = {}, None
        for source in sources:
            path = self.work / "results" / self.split / f"{model_name}-{key}" / f"{source}.json"
            if not path.exists():
                log_message(f"Scoring {model_name} on {source}")
                model = model or leafscope.load(directory)
                path.parent.mkdir(parents=True, exist_ok=True)
                write_text(path, json.dumps(self._score_source(model, source)))
            results[source] = [
                ScoredPhoto(labels, category, *(x and PhotoAnswer(*x) for x in answers))
                for labels, category, *answers in json.loads(path.read_text())
            ]
        return results

    def score_unseen_sources(self, method: str, folds: Sequence[int]) -> Results:
        """Score each fold's model on its excluded sources, and the shipped one on the rest."""
        results: dict[str, Sequence[ScoredPhoto]] = {}
        for fold in folds:
            # The release was trained on no source of a fold.
            results |= self.score_sources(method, fold if method == "field" else None, FOLDS[fold])
        return results | dict(self.score_sources(method, None, NEVER_TRAINED_SOURCES))

    def read_samples(self, source: str) -> list[Sample]:
        """Return the photos of `source` in the split, without near-duplicates of training ones."""
        names = corpus.FIELD_SOURCES.get(source, [source])
        directories = {self.corpus / name: corpus.convert_directory_name for name in names}
        if source in ("plantdoc", "plantvillage"):
            directories = {self.data / source: LabelMatcher(load_catalogue())}
            if source == "plantvillage":
                directories[self.corpus / "plantvillage_extra"] = corpus.convert_directory_name
        elif source == "beans_ibean":
            directories = {self.data / "beans": corpus.BEAN_LABELS.__getitem__}
        elif source == "coffee_bracol":
            directories = {self.data / "coffee": corpus.COFFEE_LABELS.__getitem__}
            if self.split == "valid":  # it has no such split, so the recipe holds one out
                ((path, rename),) = directories.items()
                valid = corpus.read_directories(source, "lab", [path], rename).valid
                return limit_samples(valid, self.max_photos)
        samples = [
            sample
            for path, rename in directories.items()
            for sample in read_dataset(path, rename, split=self.split).split(self.split)
        ]
        if source == "tomato_pdimg":
            duplicates = self._find_training_duplicates(source, samples)
            samples = [s for s in samples if self._get_photo_name(s.path) not in duplicates]
        return limit_samples(samples, self.max_photos)

    def _score_source(self, model: leafscope.Model, source: str) -> list[ScoredPhoto]:
        matcher, samples = ClassMatcher(model.spec), self.read_samples(source)
        if source not in UNKNOWN_CROP_SOURCES:
            # Every method is measured on the same unknown crops, whatever other crops it lacks.
            samples = [s for s in samples if any(map(matcher.find_known_crop, s.labels))]
        outcomes, skipped = collect_outcomes(model, samples, ignore_progress)
        if skipped:
            raise SystemExit(f"{len(skipped)} photos of {source} are unreadable. {skipped[0]}")
        return [selective.score_photo(outcome, matcher) for outcome in outcomes]

    def _find_training_duplicates(self, source: str, samples: Sequence[Sample]) -> set[str]:
        """Return the names of the near-duplicates of PlantDoc and PlantVillage training photos."""
        path = self.work / "duplicates" / f"{source}-{self.split}.json"
        if not path.exists():
            log_message(f"Finding near-duplicates of training photos in {source}")
            roots = self.data / "plantdoc", self.data / "plantvillage"
            roots += (self.corpus / "plantvillage_extra",)
            photos = [sample.path for sample in samples]
            photos += [photo for root in roots for photo in find_photos(root / "train")]
            groups = [group for group in twin_groups(photos) if max(group) >= len(samples)]
            duplicates = [photos[i] for group in groups for i in group if i < len(samples)]
            log_message(f"Removed {len(duplicates)} of its {len(samples)} photos")
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, json.dumps([*map(self._get_photo_name, duplicates)]))
        return set(json.loads(path.read_text()))

    @staticmethod
    def _get_photo_name(path: Path) -> str:
        return f"{path.parent.name}/{path.name}"


def extract_release(directory: Path) -> Path:
    """Extract the `field` model of `RELEASE` from the git history to `directory`, once."""
    if not directory.exists():
        command = ["git", "archive", f"{RELEASE_COMMIT}:src/leafscope/models/field"]
        archive = subprocess.check_output(command, cwd=BENCHMARK_DIRECTORY.parent)
        directory.parent.mkdir(parents=True, exist_ok=True)
        with (
            write_directory_atomically(directory, lambda _: None) as staging,
            tarfile.open(fileobj=io.BytesIO(archive)) as files,
        ):
            files.extractall(staging, filter="data")
    return directory


def limit_samples(samples: Sequence[Sample], max_count: int | None) -> list[Sample]:
    """Return the first `max_count` samples of each label, or all for None."""
    by_label = defaultdict(list)
    for sample in samples:
        by_label[sample.labels[:1]].append(sample)
    return [sample for group in by_label.values() for sample in group[:max_count]]


def select_known_photos(results: Results, labels: Collection[str] | None = None) -> Results:
    """Return the photos whose label the model has and, if given, is in `labels`."""
    selected = {
        source: [x for x in photos if x.labels and (labels is None or {*x.labels} <= {*labels})]
        for source, photos in results.items()
    }
    return {source: photos for source, photos in selected.items() if photos}


def pool_photos(results: Results) -> list[ScoredPhoto]:
    """Return the photos of all sources."""
    return [photo for photos in results.values() for photo in photos]


def format_source_table(results: Results, columns: Mapping[str, str]) -> str:
    """Return a row of percentages for each source, their mean, and the pooled photos."""
    metrics = {source: selective.compute_selective_metrics(x) for source, x in results.items()}
    mean, photos = selective.average_sources(metrics.values()), pool_photos(results)
    pooled = selective.compute_selective_metrics(photos)
    rows = [(f"`{source}`", len(results[source]), metrics[source]) for source in results]
    rows += [("Mean over sources", "", mean), ("Pooled", len(photos), pooled)]
    cells = [
        [name, count, *(format_percent(values.get(key, {}).get("value")) for key in columns)]
        for name, count, values in rows
    ]
    intervals = (format_interval(pooled[x]["interval"]) if x in pooled else "-" for x in columns)
    cells.append(["Pooled, 95% interval", "", *intervals])
    return format_table(["Source", "Photos", *columns.values()], cells)


def format_error_ratios(field: Results, cnn: Results) -> str:
    """Compare the errors of two models on the photos of the labels that both have."""
    label_sets = [{x for photo in pool_photos(each) for x in photo.labels} for each in (field, cnn)]
    columns = []
    for results in (select_known_photos(x, set.intersection(*label_sets)) for x in (field, cnn)):
        mean = selective.average_sources(map(selective.compute_selective_metrics, results.values()))
        answers = [photo.answer for photo in pool_photos(results)]
        errors = {
            "Macro top-1, mean over sources": 1 - mean["macro_top1"]["value"],
            "The same, given the crop": 1 - mean["macro_top1_given_crop"]["value"],
            "Top-1, pooled photos": sum(not x.is_correct for x in answers) / len(answers),
        }
        columns.append(errors)
    rows = [
        [title, format_percent(error), format_percent(peer), f"{error / peer:.2f}" if peer else "-"]
        for (title, error), peer in zip(columns[0].items(), columns[1].values(), strict=True)
    ]
    return format_table(["Errors, %", "`field`", "`cnn`", "Ratio"], rows)


def print_section(title: str, table: str) -> None:
    """Print `table` under a Markdown heading."""
    print(f"### {title}\n\n{table}\n", flush=True)


def print_unseen_tables(title: str, results: Results) -> None:
    """Print the accuracy on known labels, and the fractions declined of the other photos."""
    known = format_source_table(select_known_photos(results), ACCURACY_COLUMNS)
    print_section(f"{title}: unseen sources, known labels", known)
    unknown = {source: [x for x in photos if not x.labels] for source, photos in results.items()}
    unknown = {source: photos for source, photos in unknown.items() if photos}
    print_section(f"{title}: declined", format_source_table(unknown, DECLINED_COLUMNS))


def print_cnn_comparison(benchmark: SourceBenchmark) -> None:
    """Print the results of the CNN and of `field`, both trained on the photos of `CNN_FOLD`."""
    sources, results = FOLDS[CNN_FOLD] + NEVER_TRAINED_SOURCES, []
    for method in ("field", "cnn"):
        results.append(benchmark.score_sources(method, CNN_FOLD, sources))
        print_unseen_tables(f"`{method}` of fold {CNN_FOLD}", results[-1])
    print_section("Errors on identical training photos", format_error_ratios(*results))


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "corpus", "work"):
        parser.add_argument(name, type=Path)
    add_option = parser.add_argument
    add_option("--split", choices=("valid", "test"), default="valid")
    add_option("--methods", nargs="+", choices=METHODS, default=METHODS)
    add_option("--folds", nargs="*", type=int, choices=FOLDS, default=[*FOLDS])
    add_option("--skip-training-sources", action="store_true", help="score unseen sources only")
    add_option("--cnn-size", choices=("small", "full"), default="small", help="full needs a GPU")
    add_option("--max-photos", type=int, help="of each label of each source, for a quick check")
    options = parser.parse_args()
    if options.max_photos is not None and options.max_photos < 1:
        parser.error(f"--max-photos must be at least 1, not {options.max_photos}")
    return options


def main() -> None:
    """Print the tables of the selected methods."""
    options = parse_arguments()
    paths = options.data, options.corpus, options.work
    benchmark = SourceBenchmark(*paths, options.split, options.max_photos, options.cnn_size)
    print(f"## Sources, {options.split} split, in percent\n")
    for method in options.methods:
        if method == "cnn":
            print_cnn_comparison(benchmark)
            continue
        folds = [] if method == "fast" else options.folds  # each would need its own distillation
        results = benchmark.score_unseen_sources(method, folds)
        print_unseen_tables(f"`{method}`", results)
        if method == RELEASE:
            labels = {label for photo in pool_photos(results) for label in photo.labels}
            field = select_known_photos(benchmark.score_unseen_sources("field", folds), labels)
            table = format_source_table(field, ACCURACY_COLUMNS)
            print_section(f"`field`: unseen sources, labels of {RELEASE}", table)
        elif not options.skip_training_sources:
            results = select_known_photos(benchmark.score_sources(method, None, TRAINING_SOURCES))
            table = format_source_table(results, ACCURACY_COLUMNS)
            print_section(f"`{method}`: the training sources' {options.split} splits", table)


if __name__ == "__main__":
    main()
