"""Multi-label CSV tables: the columns that give one leaf several conditions."""

from collections import Counter
from collections.abc import Sequence

from leafscope.datasets.csv_rows import MISSING_VALUES, CsvRow
from leafscope.datasets.entries import parse_number
from leafscope.datasets.notes import NoteCollector
from leafscope.knowledge.labels import get_crop, is_healthy, split_words

CONDITION_SEPARATOR = "|"
_TRUE_VALUES = ("yes", "y", "true", "x", "present")
_FALSE_VALUES = ("no", "n", "false", "absent", *MISSING_VALUES)
_IGNORED_COLUMN_NOTE = "Ignored columns that do not read as conditions"


class ConditionColumns:
    """Detects the columns of secondary conditions: a `conditions` list, or one flag per class.

    A column that is inconsistent with the labels, such as model scores or the weather, is noted
    and ignored.
    """

    def __init__(self, rows: Sequence[CsvRow], notes: NoteCollector) -> None:
        classes = {name for row in rows for name in _split_labels(row.cells["label"])}
        self._has_list_column = _is_condition_list(rows, classes)
        if not self._has_list_column and any(row.cells.get("conditions") for row in rows):
            notes.add_case(_IGNORED_COLUMN_NOTE, "conditions")
        headings = list(rows[0].extra_cells) if rows else []
        labels = _match_headings(headings, classes)
        matched = [index for index, label in enumerate(labels) if label]
        self._flag_columns: dict[str, str] = {}
        for index, heading in enumerate(headings if matched else ()):
            label, flags = labels[index], [_parse_flag(row.extra_cells[heading]) for row in rows]
            # An unmatched column between class columns is a condition that is never the main
            # label. One outside that range, such as `inoculated`, is not a condition.
            is_candidate = label or matched[0] < index < matched[-1]
            if is_candidate and _is_consistent(label or heading, flags, rows):
                self._flag_columns[heading] = label or heading
            elif label or set(flags) == {True, False}:
                notes.add_case(_IGNORED_COLUMN_NOTE, heading)

    def get_labels(self, row: CsvRow) -> tuple[str, ...]:
        """Return the row's conditions, main label first; none if its label cell is empty."""
        if not (labels := _split_labels(row.cells["label"])):
            return ()
        labels += _split_labels(row.cells["conditions"]) if self._has_list_column else []
        columns = self._flag_columns.items()
        labels += [label for heading, label in columns if _parse_flag(row.extra_cells[heading])]
        return tuple(dict.fromkeys(labels))


def _match_headings(headings: list[str], classes: set[str]) -> list[str | None]:
    """Return the class that each heading names, or None."""
    keys = {name: tuple(split_words(name.removeprefix(get_crop(name)))) for name in classes}
    key_counts = Counter(keys.values())
    # The heading `rust` denotes `coffee/rust`, unless several crops have that condition.
    classes_by_key = {key: name for name, key in keys.items() if key_counts[key] == 1}
    classes_by_key |= {tuple(split_words(name)): name for name in sorted(classes)}
    return [classes_by_key.get(tuple(split_words(heading))) for heading in headings]


def _is_condition_list(rows: Sequence[CsvRow], classes: set[str]) -> bool:
    """Return whether the `conditions` column lists leaf conditions and not, say, the weather."""
    names = {name for row in rows for name in _split_labels(row.cells.get("conditions", ""))}
    healthy = [row.cells for row in rows if is_healthy(row.cells["label"])]
    if not names or any(cells["conditions"] not in ("", cells["label"]) for cells in healthy):
        return False
    return bool(healthy or "by" in rows[0].cells or names & classes)


def _is_consistent(name: str, flags: Sequence[bool | None], rows: Sequence[CsvRow]) -> bool:
    """Return whether every cell is boolean and every flagged row has the status of `name`."""
    labels = {row.cells["label"] for row, flag in zip(rows, flags, strict=True) if flag} - {""}
    return None not in flags and all(is_healthy(label) == is_healthy(name) for label in labels)


def _split_labels(cell: str) -> list[str]:
    return list(filter(None, map(str.strip, cell.split(CONDITION_SEPARATOR))))


def _parse_flag(cell: str) -> bool | None:
    """Return None for a non-boolean cell. A positive integer is true, since it may be a grade."""
    if (word := cell.casefold()) in (*_TRUE_VALUES, *_FALSE_VALUES):
        return word in _TRUE_VALUES
    value = parse_number(cell.replace(",", "."))
    return value > 0 if value >= 0 and value.is_integer() else None
