"""The CSV layout: a table of photo paths and image-level labels."""

from collections.abc import Iterator
from pathlib import Path

from leafscope.core.errors import DatasetError
from leafscope.datasets.conditions import ConditionColumns
from leafscope.datasets.csv_rows import PATH_HEADINGS, ColumnSpec, find_header, read_rows
from leafscope.datasets.dataset import parse_split_name
from leafscope.datasets.directory import DatasetDirectory, read_text
from leafscope.datasets.entries import LABELLED_BY_MODEL, AnnotationEntry
from leafscope.datasets.notes import MISSING_PHOTO_NOTE

SUFFIXES = (".csv", ".tsv")
_COLUMNS = ColumnSpec(
    {
        "path": PATH_HEADINGS,
        "label": ("label", "labels", "class", "classname", "category", "disease", "condition"),
        "split": ("split", "subset", "set"),
        "grade": ("severitygrade", "grade", "severity"),
        "conditions": ("conditions", "otherconditions"),
        "by": ("labelledby", "labeledby"),
    },
    ("path", "label"),
    "a path column (path, filename or image) and a label column (label, class or disease)",
)


def read_entries(directory: DatasetDirectory, path: Path | None) -> list[AnnotationEntry] | None:
    """Read the table `path`, or the label tables in `directory`; a `LayoutReader`."""
    paths = [path] if path else _find_files(directory)
    return [entry for file in paths for entry in _read_file(directory, file)] if paths else None


def _find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the label tables in the top two levels, which often hold unrelated tables too."""
    paths = []
    for path in directory.list_files(*SUFFIXES):
        if len(directory.get_parent_names(path)) <= 1:
            try:
                find_header(path, read_text(path).splitlines(), _COLUMNS)
                paths.append(path)
            except DatasetError as error:
                # Skipping a malformed label table would turn directories like `plot1` into classes.
                if path.stem.lower() == "labels" or parse_split_name(path.stem):
                    raise
                directory.notes.add_case("Ignored tables that give no labels", str(error))
    paths = [path for path in paths if path.stem.lower() == "labels"] or paths
    if len(paths) > 1 and not all(map(directory.get_annotation_split, paths)):
        names = ", ".join(str(path.relative_to(directory.root)) for path in paths)
        raise DatasetError(f"{directory.root} has several tables of labels; name one of: {names}")
    return paths


def _read_file(directory: DatasetDirectory, path: Path) -> Iterator[AnnotationEntry]:
    file_split, rows = directory.get_annotation_split(path), list(read_rows(path, _COLUMNS))
    notes, conditions = directory.notes, ConditionColumns(rows, directory.notes)
    for row in rows:
        cells, labels = row.cells, conditions.get_labels(row)
        split = parse_split_name(cells["split"]) if "split" in cells else file_split
        if not (cells["path"] and labels):
            notes.add_case("Skipped rows that lack a path or a label", row.location)
        elif cells.get("by", "").casefold() == LABELLED_BY_MODEL:
            notes.add_case("Skipped rows whose labelled_by still says model", row.location)
        elif not (photo := directory.find_referenced_photo(cells["path"], path, split)):
            notes.add_case(MISSING_PHOTO_NOTE, cells["path"], row.location)
        elif cells.get("split") and not split:
            message = f"the split {cells['split']!r} is not train, valid or test"
            raise DatasetError(f"{row.location}: {message}")
        else:
            split, grade = split or directory.get_split(photo), cells.get("grade") or None
            yield AnnotationEntry(photo, split, labels[0], grade=grade, secondary_labels=labels[1:])
