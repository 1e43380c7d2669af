"""Streaming writers of tables and maps, whose memory does not grow with the survey."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from leafscope.core.files import write_atomically
from leafscope.reporting.csv_writer import CsvRow, open_csv_writer

ROW_GROUP_SIZE = 2000
_ARROW_TYPES = {str: "string", int: "int64", float: "float64", bool: "bool"}


@contextmanager
def open_tables(stem: Path, columns: Mapping[str, type]) -> Iterator[Callable[[CsvRow], None]]:
    """Yield a function that appends a row to both `stem`.csv and `stem`.parquet."""
    schema = pyarrow.schema({name: _ARROW_TYPES[kind] for name, kind in columns.items()})
    buffer: list[CsvRow] = []
    with (
        open_csv_writer(stem.with_suffix(".csv"), list(columns)) as write_csv_rows,
        write_atomically(stem.with_suffix(".parquet")) as temporary_path,
        temporary_path.open("wb") as file,  # pyarrow rejects a path that is not valid UTF-8
        parquet.ParquetWriter(file, schema) as parquet_writer,
    ):

        def flush_buffer() -> None:
            write_csv_rows(buffer)
            parquet_writer.write_table(pyarrow.Table.from_pylist(buffer, schema))
            buffer.clear()

        def write_row(row: CsvRow) -> None:
            buffer.append(row)
            if len(buffer) == ROW_GROUP_SIZE:
                flush_buffer()

        yield write_row
        flush_buffer()


@contextmanager
def open_geojson(path: Path) -> Iterator[Callable[[dict[str, Any], dict[str, Any]], None]]:
    """Yield a function that appends a geometry and its properties to a feature collection."""
    with write_atomically(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        start_offset = file.tell()

        def write_feature(geometry: dict[str, Any], properties: dict[str, Any]) -> None:
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            file.write(("\n" if file.tell() == start_offset else ",\n") + json.dumps(feature))

        yield write_feature
        file.write("\n]}\n")
