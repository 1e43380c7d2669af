"""A study's result tables, with means over seeds and their intervals."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from leafscope.metrics.intervals import estimate_metric
from leafscope.reporting.environment import format_percent

SCHEMA_VERSION = 1

SeedEstimate = dict[str, Any]
"""The keys `value`, `interval`, `photos`, and `seeds`, which has each seed's value."""
HitCounts = Sequence[Sequence[Sequence[int]]]
"""(seeds, photos, 2): the number of correctly classified leaves, and the number of leaves."""


@dataclass(frozen=True)
class StudyRow:
    """One experiment. Each field maps column titles to values; `metrics` are fractions."""

    description: dict[str, str]
    metrics: dict[str, SeedEstimate]
    costs: dict[str, str]


@dataclass(frozen=True)
class StudyTable:
    """The rows of one kind of experiment. `plotted` are the columns that get a chart."""

    title: str
    caption: str
    plotted: tuple[str, ...]
    rows: list[StudyRow]

    def to_dict(self) -> dict[str, Any]:
        """Return the table as it appears in `study.json`."""
        rows = [{"about": r.description, "figures": r.metrics, "costs": r.costs} for r in self.rows]
        return {"title": self.title, "caption": self.caption, "plotted": self.plotted, "rows": rows}

    def format_cells(self) -> list[list[str]]:
        """Return the column titles, and then the text of each row."""
        description = _merge_columns(row.description for row in self.rows)
        metrics = _merge_columns(row.metrics for row in self.rows)
        costs = _merge_columns(row.costs for row in self.rows)
        return [[*description, *metrics, *costs]] + [
            [row.description.get(title, "") for title in description]
            + [_format_estimate(row.metrics.get(title)) for title in metrics]
            + [row.costs.get(title, "") for title in costs]
            for row in self.rows
        ]


@dataclass(frozen=True)
class StudyResult:
    """A study's tables. `filter_reports` has the `synth generate` report of each generator arm."""

    tables: list[StudyTable]
    filter_reports: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `study.json`."""
        tables = [table.to_dict() for table in self.tables]
        return deepcopy({"schema": SCHEMA_VERSION, "tables": tables, "gates": self.filter_reports})

    def format_markdown(self) -> str:
        """Return the content of `study.md`."""
        lines = []
        for table in self.tables:
            titles, *rows = ([c.replace("|", "\\|") for c in row] for row in table.format_cells())
            body = [f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rows)]
            lines += [f"## {table.title}", "", table.caption, "", *body, ""]
        return "\n".join(lines)


def estimate_top1(hits: HitCounts, control: HitCounts | None = None) -> SeedEstimate:
    """Return the mean top-1 over seeds, or its gain over `control` on the same photos and seeds.

    The interval resamples both the photos and the seeds.
    """
    correct, totals = np.moveaxis(np.array(hits, float), 2, 0)
    correct = correct - (np.array(control)[..., 0] if control else 0)
    per_seed, rng = correct.sum(axis=1) / totals.sum(axis=1), np.random.default_rng(0)

    def compute_accuracy(photos: Any) -> float:
        seeds = rng.integers(len(hits), size=len(hits))
        return float(correct[seeds][:, photos].sum() / totals[seeds][:, photos].sum())

    estimate = estimate_metric(compute_accuracy, totals.shape[1]) or {}
    return {**estimate, "value": float(per_seed.mean()), "seeds": per_seed.tolist()}


def average_estimates(estimates: Sequence[Mapping[str, Any]]) -> SeedEstimate:
    """Average the values, and the interval bounds, of one estimate for each seed."""
    return {
        "value": fmean(estimate["value"] for estimate in estimates),
        "interval": np.mean([estimate["interval"] for estimate in estimates], axis=0).tolist(),
        "photos": estimates[0]["photos"],
        "seeds": [estimate["value"] for estimate in estimates],
    }


def _merge_columns(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the keys of all `rows`, in the order of the row that has the most."""
    return list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))


def _format_estimate(estimate: SeedEstimate | None) -> str:
    if not estimate:
        return ""
    value, low, high = map(format_percent, (estimate["value"], *estimate["interval"]))
    return f"{value} ({low} to {high})"
