"""The result of evaluating a model of any task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Evaluation:
    """The metrics of one model on one split of a data set.

    Attributes:
        model: The model's name.
        dataset: The data set's name.
        split: The split's name.
        summary: JSON values. `summary["metrics"]` maps each metric to its value and interval.
        notes: Remarks on the data, such as skipped photos.
        outcomes: The result for each photo, of a type that depends on the task.
    """

    model: str
    dataset: str
    split: str
    summary: dict[str, Any] = field(repr=False)
    notes: Sequence[str]
    outcomes: Sequence[Any] = field(default=(), repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `leafscope evaluate --json` prints."""
        names = {"model": self.model, "dataset": self.dataset, "split": self.split}
        return {"schema": SCHEMA_VERSION, **names, **self.summary, "notes": list(self.notes)}
