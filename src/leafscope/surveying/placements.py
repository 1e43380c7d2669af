"""Each photo's plot, plant, experimental unit, date and position, from a table."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from leafscope.core.errors import DatasetError
from leafscope.datasets import csv_rows
from leafscope.datasets.csv_rows import CsvRow
from leafscope.datasets.dates import parse_dates
from leafscope.datasets.entries import parse_number
from leafscope.datasets.lookup import PhotoPathIndex
from leafscope.datasets.notes import NoteCollector
from leafscope.datasets.unit_keys import PLANT_ROLES, PLOT_ROLES, UnitKeys, check_merged_rows
from leafscope.imaging.metadata.exif import CaptureOrigin, is_valid_position
from leafscope.surveying.inventory import SurveyFile
from leafscope.surveying.store import Placement
from leafscope.surveying.tree import PhotoTree
from leafscope.trials.units import TREATMENT_HEADINGS, identify_units, spans_several_seasons

_COLUMNS = csv_rows.ColumnSpec(
    {
        "photo": (*csv_rows.PATH_HEADINGS, "source", "video"),
        "treatment": TREATMENT_HEADINGS,
        "date": csv_rows.DATE_HEADINGS,
        "latitude": ("latitude", "lat"),
        "longitude": ("longitude", "lon", "long", "lng"),
    },
    ("photo",),
    "a column for the photo, and any of plot, plant, treatment, date, latitude and longitude",
)
_INDIVIDUAL_ROLES = ("pot", "plant")

PlacedRow = tuple[CsvRow, Placement]


def read_table(table: Path, date_order: str | None) -> list[PlacedRow]:
    """Read `table`. An empty value in a placement defaults to the photo's directory or EXIF."""
    rows = [*map(_clear_missing_values, csv_rows.read_rows(table, _COLUMNS))]
    units = UnitKeys(rows)
    if rows and len(rows[0].cells) < 2 and not units.get_headings():
        raise DatasetError(f"{table.name} needs {_COLUMNS.description}")
    date_cells = {row.location: row.cells["date"] for row in rows if row.cells.get("date")}
    dates = parse_dates(date_cells, date_order)
    # A row or a transect holds many plants, so it is not a unit, but it may be the only grouping.
    has_plots = units.has_role(*PLOT_ROLES) or units.has_role(*_INDIVIDUAL_ROLES)
    days = {day.toordinal() for day in dates.values()}
    row_units = identify_units(rows, not days or spans_several_seasons(days)) if rows else []
    placed_rows = []
    for row, unit in zip(rows, row_units, strict=True):
        plot = units.format_label(row, PLOT_ROLES if has_plots else PLANT_ROLES)
        is_plant = any(units.get_key(row, _INDIVIDUAL_ROLES))
        plant = units.format_label(row, PLANT_ROLES) if is_plant else ""
        date = dates[row.location].isoformat() if row.location in dates else None
        origin = CaptureOrigin(date, *_parse_position(row))
        placed_rows.append((row, Placement(plot, plant, origin, unit if unit.treatment else None)))
    placed_rows = _distinguish_treatments(placed_rows)
    check_merged_rows(
        ((units.get_key(row), plant), origin.date or "", row)
        for row, (plot, plant, origin, _) in placed_rows
        if plot and plant
    )
    return placed_rows


def _distinguish_treatments(rows: list[PlacedRow]) -> list[PlacedRow]:
    """Prefix the plants' names with their treatment, if plant numbers restart in each."""
    plants = {(x.plot, x.plant, x.unit.treatment) for _, x in rows if x.plant and x.unit}
    if len(plants) == len({plant[:2] for plant in plants}):
        return rows
    return [
        (row, x._replace(plant=f"{x.unit.treatment}/{x.plant}") if x.plant and x.unit else x)
        for row, x in rows
    ]


def match_rows(
    rows: Sequence[PlacedRow],
    files: Iterable[SurveyFile],
    tree: PhotoTree,
    table: Path,
    notes: NoteCollector,
) -> Iterator[tuple[int, Placement]]:
    """Yield each file's id and placement. An archived file without a row keeps the one it has."""
    root = Path("/" if tree.is_remote else tree.root)
    current = dict[str, SurveyFile]()
    by_path, by_original_path = (defaultdict[str, list[SurveyFile]](list) for _ in range(2))
    for file in files:
        if file.is_archived:
            by_path[str(root / file.path)].append(file)
            by_original_path[str(root / file.original_path)].append(file)
        else:
            current[str(root / file.path)] = file
    current_index = PhotoPathIndex(current)
    archives = [(PhotoPathIndex(paths), paths) for paths in (by_original_path, by_path)]
    rows_by_path = defaultdict[str, list[tuple[PlacedRow, bool]]](list)
    has_match = False
    for row, placement in rows:
        reference, date = row.cells["photo"], placement.origin.date
        path = _find_photo(current_index, row, tree, root)
        archived_files: list[SurveyFile] = []
        for index, paths in archives:
            with suppress(DatasetError):  # An ambiguous name must not reassign archived files.
                archived_path = index.find_photo(reference, root, row.location)
                archived_files = archived_files or paths.get(archived_path or "", [])
        same_date = [file for file in archived_files if date and file.date == date]
        if path:
            rows_by_path[path].append(((row, placement), bool(same_date)))
        elif archived_files:
            undated = (file for file in archived_files if not (file.date and date))
            yield from ((file.id, placement) for file in same_date or undated)
        else:
            notes.add_case("Rows whose photo is not in the survey", row.location, reference)
        has_match = has_match or bool(path or archived_files)
    if not has_match:
        raise DatasetError(f"no row of {table.name} names one of the photos")
    for path, file in current.items():
        if not (candidates := rows_by_path.get(path)):
            notes.add_case(f"Photos that are not in {table.name}", file.path)
            continue
        # After a camera's counter was reset, a table may give two photos the same name.
        current_rows = [placed for placed, matches_archived in candidates if not matches_archived]
        (_, placement), *other_rows = current_rows or [placed for placed, _ in candidates]
        for row, other_placement in other_rows:
            if other_placement != placement:
                raise DatasetError(f"{row.location}: contradicts an earlier row on {file.path}")
        yield file.id, placement


def _find_photo(index: PhotoPathIndex, row: CsvRow, tree: PhotoTree, root: Path) -> str | None:
    """Find the photo of `row`, also through a symbolic link that the listing skipped."""
    if (path := index.find_photo(row.cells["photo"], root, row.location)) or tree.is_remote:
        return path
    written_path = root / row.cells["photo"].replace("\\", "/")
    if not os.path.isfile(written_path):
        return None
    target, resolved_root = written_path.resolve(), root.resolve()
    if not target.is_relative_to(resolved_root):
        return None
    return index.find_photo(target.relative_to(resolved_root).as_posix(), root, row.location)


def _clear_missing_values(row: CsvRow) -> CsvRow:
    roles = [role for role, text in row.cells.items() if text.casefold() in csv_rows.MISSING_VALUES]
    return replace(row, cells={**row.cells, **dict.fromkeys(roles, "")})


def _parse_position(row: CsvRow) -> tuple[float | None, float | None]:
    cells = [row.cells.get(role, "") for role in ("latitude", "longitude")]
    if not any(cells):
        return None, None
    latitude, longitude = (parse_number(c.replace(",", ".").replace("\u2212", "-")) for c in cells)
    if not is_valid_position(latitude, longitude):
        raise DatasetError(
            f"{row.location}: '{cells[0]}', '{cells[1]}' is not a position; write decimal degrees"
        )
    return latitude, longitude
