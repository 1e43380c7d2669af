"""CSV files with explicit columns, safe to open in a spreadsheet."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from leafscope.core.files import write_atomically

BOX_COLUMNS = ("x0", "y0", "x1", "y1")

CsvRow = Mapping[str, object]
"""Values by column. Other keys are ignored, a missing one is empty, and a tuple is joined by |."""
WriteRows = Callable[[Iterable[CsvRow]], None]


@contextmanager
def open_csv_writer(path: Path | None, columns: Sequence[str]) -> Iterator[WriteRows]:
    """Yield a function that appends rows to `path`, or discards them if `path` is None.

    The file is replaced atomically when the block ends.
    """
    if path is None:
        yield lambda rows: None
        return
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        yield create_csv_writer(file, columns)


def create_csv_writer(file: TextIO, columns: Sequence[str]) -> WriteRows:
    """Write the header to `file`, and return a function that appends rows."""
    writer = csv.writer(file)
    writer.writerow(map(_format_cell, columns))
    return lambda rows: writer.writerows(map(_format_cell, map(row.get, columns)) for row in rows)


def _format_cell(value: object) -> object:
    if isinstance(value, tuple):
        value = "|".join(value)
    # A spreadsheet would evaluate such text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
