"""Creates a stratified validation split for a data set that has none."""

import random
from collections import Counter, defaultdict

from leafscope.core.errors import DatasetError
from leafscope.core.types import Sample
from leafscope.datasets.dataset import UNSPLIT, Dataset
from leafscope.datasets.twins import twin_groups

VALIDATION_FRACTION = 0.2
_BACKGROUND_LABEL = ""

Samples = tuple[Sample, ...]


def train_and_valid(dataset: Dataset, seed: int = 0) -> tuple[Samples, Samples]:
    """Return the data set's training and validation splits, creating the second if needed.

    Without a `valid` split, about a fifth of each class is held out. Near-duplicates stay in one
    split, and synthetic images are never held out. A file that is also in `valid` or `test` is
    removed from the training samples.

    Args:
        dataset: The result of `read_dataset`.
        seed: Determines which photos are held out.

    Returns:
        The training and validation samples. The second is empty if no class has enough photos.

    Raises:
        DatasetError: The data set has no training photo outside `test`, or one is unreadable.
    """
    samples = dataset.splits.get(UNSPLIT) or dataset.split("train")
    samples = _exclude_samples(samples, dataset.splits.get("test", ()))
    if not samples:
        raise DatasetError(f"every `train` photo of {dataset.name} is also in `test`; split them")
    valid = dataset.splits.get("valid", ())
    # By YOLO convention, a `valid` split that repeats all of `train` means that there is none.
    if valid and (remaining := _exclude_samples(samples, valid)):
        return remaining, valid
    real = [sample for sample in samples if not sample.synthetic]
    groups = [[real[index] for index in group] for group in twin_groups([s.path for s in real])]
    random.Random(seed).shuffle(groups)
    held_out = {sample for index in _select_groups(groups) for sample in groups[index]}
    train = tuple(sample for sample in samples if sample not in held_out)
    return train, tuple(sample for sample in samples if sample in held_out)


def _exclude_samples(samples: Samples, excluded: Samples) -> Samples:
    excluded_paths = {sample.path for sample in excluded}
    return tuple(sample for sample in samples if sample.path not in excluded_paths)


def _select_groups(groups: list[list[Sample]]) -> set[int]:
    """Return the indices of the groups to hold out, leaving every class a training photo."""
    group_counts = [
        Counter(label for sample in group for label in set(sample.labels or [_BACKGROUND_LABEL]))
        for group in groups
    ]
    totals, held_out = Counter[str](), Counter[str]()
    groups_by_label = defaultdict(list)
    for index, counts in enumerate(group_counts):
        totals.update(counts)
        for label in counts:
            groups_by_label[label].append(index)
    selected: set[int] = set()
    # Rare classes go first, because their photos also count towards the common classes.
    for label in sorted(totals, key=lambda label: (totals[label], label)):
        target_count = max(round(totals[label] * VALIDATION_FRACTION), 1)
        for index in groups_by_label[label]:
            counts = group_counts[index]
            reduces_error = held_out[label] + counts[label] / 2 <= target_count
            keeps_classes = all(held_out[name] + counts[name] < totals[name] for name in counts)
            if index not in selected and reduces_error and keeps_classes:
                selected.add(index)
                held_out.update(counts)
    return selected
