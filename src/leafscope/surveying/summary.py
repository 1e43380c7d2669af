"""One pass over a survey's results, which writes the tables and maps and accumulates the counts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

from leafscope.diagnosis.csv_rows import build_leaf_rows
from leafscope.diagnosis.decisions import pool
from leafscope.diagnosis.results import Diagnosis
from leafscope.reporting.csv_writer import BOX_COLUMNS
from leafscope.surveying.grid import GridCell, TreatmentGrid
from leafscope.surveying.incidence import INCIDENCE_COLUMNS, IncidenceTable, UnitCounts
from leafscope.surveying.store import Placement, StoredResult
from leafscope.surveying.tree import STILL, SurveyItem
from leafscope.surveying.writers import open_geojson, open_tables
from leafscope.trials.units import ExperimentalUnit

MAX_LISTED_FAILURES = 50
_RESULT_COLUMNS = {"status": str, "label": str, "confidence": float, "abnormal": bool}
_PARTIAL_ANSWER_COLUMNS = {"crop": str, "health": str}
_PHOTO_COLUMNS = {
    **{"source": str, "plot": str, "plant": str, "date": str, "latitude": float},
    **{"longitude": float, **_RESULT_COLUMNS, "reason": str, "conditions": str, "error": str},
    **{"model": str, "archived": bool, "duplicate_of": str, **_PARTIAL_ANSWER_COLUMNS},
    "diseased_fraction": float,
}
_LEAF_COLUMNS = {"source": str, "leaf": int} | dict.fromkeys((*BOX_COLUMNS, "score"), float)
_LEAF_COLUMNS |= {**_RESULT_COLUMNS, "reason": str, **_PARTIAL_ANSWER_COLUMNS}


@dataclass
class SurveySummary:
    """The counts that the report shows.

    Attributes:
        trial_counts: The sampling units of each experimental unit and date.
        status_counts: The number of photos by status.
        crop_counts: The number of photos by crop, where that is known.
        advice_counts: The number of photos by advice text.
        located_count: The photos that have a position.
        outdated_count: The archived photos that were diagnosed with another model or crop.
        examples: For each condition, the present photo with the highest confidence.
        failures: The name and error message of the first `MAX_LISTED_FAILURES` failed photos.
    """

    grid: TreatmentGrid
    incidence: IncidenceTable = field(default_factory=IncidenceTable)
    trial_counts: defaultdict[tuple[ExperimentalUnit, str | None], UnitCounts] = field(
        default_factory=lambda: defaultdict(UnitCounts)
    )
    cells: list[GridCell] = field(default_factory=list)
    status_counts: Counter[str] = field(default_factory=Counter)
    crop_counts: Counter[str] = field(default_factory=Counter)
    advice_counts: Counter[str] = field(default_factory=Counter)
    plant_count: int = 0
    frame_count: int = 0
    located_count: int = 0
    duplicate_count: int = 0
    archived_count: int = 0
    outdated_count: int = 0
    examples: dict[str, tuple[SurveyItem, Diagnosis]] = field(default_factory=dict)
    failures: list[tuple[str, str]] = field(default_factory=list)

    def write_tables(
        self, results: Iterable[StoredResult], directory: Path, is_healthy: Callable[[str], bool]
    ) -> None:
        """Count `results`, and write every table and map. A unit's results must be adjacent."""
        with (
            open_tables(directory / "photos", _PHOTO_COLUMNS) as write_photo,
            open_tables(directory / "leaves", _LEAF_COLUMNS) as write_leaf,
            open_geojson(directory / "points.geojson") as write_point,
        ):
            for _, unit_results in groupby(results, _get_unit_key):
                photos, placements = [], []
                for result in unit_results:
                    photo = replace(Diagnosis.from_json(result.diagnosis), source=result.item.name)
                    row = _build_photo_row(result, photo)
                    write_photo(row | {"duplicate_of": result.duplicate_of})
                    if result.duplicate_of:
                        self.duplicate_count += 1
                        continue
                    self._add_photo(result, photo)
                    for leaf_row in build_leaf_rows(photo) if photo.leaves else ():
                        write_leaf(leaf_row)
                    if row["latitude"] is not None:
                        coordinates = row["longitude"], row["latitude"]
                        write_point({"type": "Point", "coordinates": coordinates}, row)
                    photos.append(photo)
                    placements.append(result.placement)
                if photos:
                    self.add_unit(pool(photos, is_healthy) if photos[1:] else photos[0], placements)
        with open_tables(directory / "incidence", INCIDENCE_COLUMNS) as write_row:
            for row in self.incidence.build_rows():
                write_row(row)
        self.cells = self.grid.compute_cells()
        with open_geojson(directory / "grid.geojson") as write_cell:
            for cell in self.cells:
                write_cell(*cell.to_geojson())

    def add_unit(self, unit: Diagnosis, placements: Sequence[Placement]) -> None:
        """Count a sampling unit, at the median position of its photos' `placements`."""
        plot, plant, (date, *_), trial_unit = placements[0]
        self.plant_count += bool(plant)
        self.incidence.add_unit(unit, plot, date or "")
        if trial_unit:
            self.trial_counts[trial_unit, date].add_unit(unit)
        if origins := [x.origin for x in placements if x.origin.latitude is not None]:
            latitude = median(origin.latitude or 0 for origin in origins)
            longitude = median(origin.longitude or 0 for origin in origins)
            self.grid.add_unit(unit, latitude, longitude, date or "")

    def list_notes(self) -> list[str]:
        """Return a sentence for each kind of duplicate or archived photo that occurs."""
        counts = {
            "Exact copies of another photo, which count once": self.duplicate_count,
            "Archived photos, which count until you pass --prune": self.archived_count,
            "Archived photos that keep the result of another model or crop": self.outdated_count,
        }
        return [f"{text}: {count}." for text, count in counts.items() if count]

    def _add_photo(self, result: StoredResult, photo: Diagnosis) -> None:
        self.archived_count += not result.is_present
        self.outdated_count += not result.is_current
        self.status_counts[photo.status] += 1
        self.frame_count += result.item.second > STILL
        self.located_count += result.placement.origin.latitude is not None
        if photo.crop:
            self.crop_counts[photo.crop] += 1
        if photo.advice:
            self.advice_counts[photo.advice] += 1
        if photo.error and len(self.failures) < MAX_LISTED_FAILURES:
            self.failures.append((photo.source, photo.error))
        if photo.status == "diseased" and photo.label and result.is_present:
            _, best_photo = self.examples.setdefault(photo.label, (result.item, photo))
            if (photo.confidence or 0) > (best_photo.confidence or 0):
                self.examples[photo.label] = result.item, photo


def _build_photo_row(result: StoredResult, photo: Diagnosis) -> dict[str, Any]:
    plot, plant, (date, latitude, longitude), _ = result.placement
    return {
        **{"source": photo.source, "plot": plot, "plant": plant or None, "date": date},
        **{"latitude": latitude, "longitude": longitude, "status": photo.status},
        **{"label": photo.label, "confidence": photo.confidence, "abnormal": photo.abnormal},
        **{"reason": photo.reason, "conditions": "|".join(photo.conditions), "error": photo.error},
        **{"model": photo.model, "archived": not result.is_present},
        **{"crop": photo.crop, "health": photo.health},
        "diseased_fraction": photo.diseased_fraction,
    }


def _get_unit_key(result: StoredResult) -> object:
    """A unit is one plant on one date, or an item that belongs to no plant."""
    plot, plant, origin, _ = result.placement
    return (plot, plant, origin.date) if plant else result.item
