"""Decides which classes of a data set are healthy, before a model is fitted to them."""

from collections.abc import Collection, Iterable, Sequence

from leafscope.core.errors import UsageError
from leafscope.knowledge import labels
from leafscope.knowledge.labels import LabelMatcher, is_healthy, load_catalogue


class HealthyClassError(UsageError):
    """None of `classes` is recognised as healthy, and the user has not said which one is."""

    def __init__(self, classes: Iterable[str]) -> None:
        self.classes = sorted(classes)
        super().__init__(
            f"no class is recognised as healthy among: {', '.join(self.classes)}. Name the healthy "
            "class with --healthy CLASS, or pass --no-healthy if every class is a disease "
            "(healthy and no_healthy in Python and HTTP)."
        )


def find_healthy_classes(
    classes: Collection[str],
    healthy: str | Sequence[str] = (),
    no_healthy: bool = False,
    required: bool = True,
) -> set[str]:
    """Return the healthy ones of `classes`, given the user's `healthy` and `no_healthy` options.

    With `required`, raises `HealthyClassError` if there is none and an unknown name could be one.
    """
    catalogue = load_catalogue()
    match_catalogue, match_class = LabelMatcher(catalogue), LabelMatcher(classes)
    declared = {
        match_class(name if match_class(name) in classes else match_catalogue(name))
        for name in ([healthy] if isinstance(healthy, str) else healthy)
    }
    if unknown := declared - set(classes):
        class_list = ", ".join(sorted(classes)) or "none"
        raise UsageError(f"no class is called '{min(unknown)}'; there are: {class_list}")
    explicit = find_explicitly_healthy(classes)
    if no_healthy:
        if conflicts := declared | explicit:
            raise UsageError(f"--no-healthy contradicts the healthy class '{min(conflicts)}'")
        return set()
    detected = explicit | {name for name in classes if is_healthy(name, declared)}
    if required and not detected and not catalogue.keys() >= set(map(match_catalogue, classes)):
        raise HealthyClassError(classes)
    return detected


def find_explicitly_healthy(classes: Iterable[str]) -> set[str]:
    """Return the classes that are healthy whatever the options, such as PlantDoc's `Apple leaf`."""
    match_catalogue = LabelMatcher(load_catalogue())
    return {name for name in classes if labels.is_explicitly_healthy(match_catalogue(name))}


def add_status_suffix(label: str, healthy: bool, declared: Collection[str] = ()) -> str:
    """Return a label for which `is_healthy(label, declared)` is `healthy`; usually `label`."""
    if is_healthy(label, declared) == healthy:
        return label
    return label + (labels.HEALTHY_SUFFIX if healthy else labels.DISEASED_SUFFIX)
