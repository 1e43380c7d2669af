"""Reads CSV files with any common delimiter, heading spelling or title rows."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from leafscope.core.errors import DatasetError
from leafscope.datasets.directory import read_text

PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "filename", "file"),
    *("image", "imagename", "photo", "imageid"),
)
DATE_HEADINGS = ("date", "assessmentdate", "samplingdate", "surveydate", "datetime")
MISSING_VALUES = ("", "-", "na", "n/a", "nan", "null", "#n/a")

# The leading apostrophe that stops a spreadsheet from evaluating a cell as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+@-])")


@dataclass(frozen=True)
class ColumnSpec:
    """The columns to recognise in a table.

    Attributes:
        headings: The accepted headings of each role, in order of preference, as lower-case
            letters and digits.
        required: The roles that the header row must have.
        description: Describes the required columns in error messages.
    """

    headings: Mapping[str, Sequence[str]]
    required: tuple[str, ...]
    description: str


@dataclass(frozen=True)
class CsvRow:
    """One data row.

    Attributes:
        location: The file name and line number, for messages.
        cells: The values of the recognised columns, by role.
        extra_cells: The values of the remaining columns, by heading.
    """

    location: str
    cells: dict[str, str]
    extra_cells: dict[str, str]


def read_rows(path: Path, columns: ColumnSpec) -> Iterator[CsvRow]:
    """Yield the data rows, skipping empty rows and repeated headers.

    Raises:
        DatasetError: The file is not UTF-8, lacks a required column or has a malformed row.
    """
    lines = read_text(path).splitlines(keepends=True)
    start, delimiter, role_indices = find_header(path, lines, columns)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        headings = [cell.strip() for cell in next(reader)]
        extra_indices: dict[str, int] = {}
        for index, name in enumerate(headings):
            if name and index not in role_indices.values():
                extra_indices[f"{name} {index + 1}" if name in extra_indices else name] = index
        for record in reader:
            cells = [_FORMULA_ESCAPE.sub("", cell.strip()) for cell in record]
            if any(cells[len(headings) :]):
                raise csv.Error(f"more cells than headings; quote text that holds {delimiter!r}")
            if any(cells) and cells != headings:
                cells += [""] * len(headings)
                role_cells = {role: cells[index] for role, index in role_indices.items()}
                extra_cells = {name: cells[index] for name, index in extra_indices.items()}
                yield CsvRow(f"{path.name} line {start + reader.line_num}", role_cells, extra_cells)
    except csv.Error as error:
        raise DatasetError(f"{path.name} line {start + reader.line_num}: {error}") from error


def find_header(path: Path, lines: list[str], spec: ColumnSpec) -> tuple[int, str, dict[str, int]]:
    """Return the header's line index, the delimiter, and the column index of each role.

    Raises:
        DatasetError: None of the first 50 lines has the required headings.
    """
    for line_index, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter), [])
            headings = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
            role_indices = {
                role: headings.index(matches[0])
                for role, names in spec.headings.items()
                if (matches := [name for name in names if name in headings])
            }
            if role_indices.keys() >= set(spec.required):
                return line_index, delimiter, role_indices
    raise DatasetError(f"{path.name} has no header row with {spec.description}")
