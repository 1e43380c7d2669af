"""The trial table: which plant each photo shows, under which treatment, and on which day."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from leafscope.core.errors import DatasetError
from leafscope.datasets import csv_rows
from leafscope.datasets.csv_rows import MISSING_VALUES, CsvRow
from leafscope.datasets.dates import parse_dates
from leafscope.datasets.lookup import PhotoPathIndex
from leafscope.datasets.notes import NoteCollector
from leafscope.datasets.unit_keys import check_merged_rows
from leafscope.trials.options import DEFAULT_OPTIONS, AnalysisOptions
from leafscope.trials.plants import PlantColumns, TrialPlant
from leafscope.trials.units import TREATMENT_HEADINGS, spans_several_seasons

_COLUMNS = csv_rows.ColumnSpec(
    {
        "photo": (*csv_rows.PATH_HEADINGS, "source", "scan"),
        "treatment": TREATMENT_HEADINGS,
        "date": csv_rows.DATE_HEADINGS,
        "day": ("day", "days", "dai", "dpi", "dap", "dat", "daysafterinoculation"),
    },
    ("photo",),
    "columns for the photo, the plant, and its date or day; a treatment and a block are optional",
)
_DAY_PATTERN = re.compile(r"-?[0-9]{1,3}([.,][0-9]{1,2})?")


@dataclass(frozen=True)
class PlantVisit:
    """A plant on one day, as one row of the table gives it.

    `day` counts from the table's first date, unless the table has a day column. `extra_cells`
    are the row's cells that identify neither the plant nor the day, by heading.
    """

    plant: TrialPlant
    day: float
    date: date | None
    extra_cells: dict[str, str]

    def to_dict(self) -> dict[str, object]:
        """Return the CSV columns that identify the plant and the day."""
        return {**self.plant.to_dict(), "date": self.date and str(self.date), "day": self.day}


@dataclass(frozen=True)
class TrialDesign:
    """A trial table, matched to a set of photos.

    Attributes:
        visits: The visit of each photo, keyed by the photo's name as the caller gave it.
        notes: Messages about the rows and photos that did not match.
        unmatched_visits: The visits whose photo was not given.
        options: Those of the analysis, or None if the table has fewer than two treatments.
    """

    visits: dict[str, PlantVisit]
    notes: tuple[str, ...]
    unmatched_visits: tuple[PlantVisit, ...]
    options: AnalysisOptions | None


def read_trial(
    path: Path,
    photos: Iterable[str],
    date_order: str | None = None,
    options: AnalysisOptions = DEFAULT_OPTIONS,
) -> TrialDesign:
    """Read the CSV table at `path` and match its rows to `photos`.

    `date_order`, such as "day-first", resolves ambiguous dates.
    """
    rows = list(csv_rows.read_rows(path, _COLUMNS))
    photos, notes = list(photos), NoteCollector(Path())
    index, visits = PhotoPathIndex(photos), dict[str, PlantVisit]()
    unmatched: dict[tuple[TrialPlant, float, str], PlantVisit] = {}
    for row, visit in zip(rows, _parse_visits(path, rows, date_order) if rows else (), strict=True):
        name, location = row.cells["photo"], row.location
        is_empty = name.casefold() in MISSING_VALUES
        photo = None if is_empty else index.find_photo(name, path.parent, location)
        if photo is None:
            notes.add_case("Rows whose photo was not given", location, name)
            unmatched[visit.plant, visit.day, name] = visit
        elif visits.setdefault(photo, visit).to_dict() != visit.to_dict():
            raise DatasetError(f"{location}: an earlier row gives {photo} another plant or date")
    if not visits:
        raise DatasetError(f"no row of {path.name} names one of the photos")
    for photo in photos:
        if photo not in visits:
            notes.add_case(f"Photos that are not in {path.name}", photo)
    units = {visit.plant.unit for visit in (*visits.values(), *unmatched.values())}
    resolved = options.resolve_options(units)
    return TrialDesign(visits, notes.format_notes(), tuple(unmatched.values()), resolved)


def _parse_visits(path: Path, rows: list[CsvRow], date_order: str | None) -> Iterator[PlantVisit]:
    for row in rows:
        if empty_roles := [role for role in row.cells if role != "photo" and not row.cells[role]]:
            raise DatasetError(f"{row.location} has no {empty_roles[0]}")
    days, dates = zip(*_parse_times(path, rows, date_order), strict=True)
    columns = PlantColumns(rows, split_seasons=spans_several_seasons(days) or dates[0] is None)
    if not columns.plant_heading:
        raise DatasetError(f"{path.name} has no header row with {_COLUMNS.description}")
    plants = [columns.get_plant(row) for row in rows]
    columns.check_empty_cells(rows)
    check_merged_rows(zip(plants, days, rows, strict=True))
    identifying = columns.renamed_headings | dict(plants[0].identifiers).keys()
    for plant, day, visit_date, row in zip(plants, days, dates, rows, strict=True):
        cells = {name: text for name, text in row.extra_cells.items() if name not in identifying}
        yield PlantVisit(plant, day, visit_date, cells)


def _parse_times(
    path: Path, rows: Sequence[CsvRow], date_order: str | None
) -> list[tuple[float, date | None]]:
    """Return each row's day, and its date if the table gives dates."""
    # Days take precedence: in a staggered trial they count from each plant's own inoculation.
    role = next((role for role in ("day", "date") if role in rows[0].cells), None)
    if role is None:
        raise DatasetError(f"{path.name} has no column headed date or day")
    cells = {row.location: row.cells[role] for row in rows}
    non_numeric = [key for key, text in cells.items() if not _DAY_PATTERN.fullmatch(text)]
    if role == "day" and not non_numeric:
        return [(float(text.replace(",", ".")), None) for text in cells.values()]
    if role == "day" and len(non_numeric) < len(cells):
        raise DatasetError(f"{non_numeric[0]}: '{cells[non_numeric[0]]}' is not a number of days")
    dates = parse_dates(cells, date_order).values()
    first_date = min(dates)
    return [(float((each - first_date).days), each) for each in dates]
