"""Detects the columns of a trial or survey table that identify an experimental unit.

Leave the unit columns out of the `ColumnSpec`, so that they arrive in `CsvRow.extra_cells`:

    columns = ColumnSpec({"photo": PATH_HEADINGS}, ("photo",), "a photo column")
    rows = list(read_rows(path, columns))
    units = UnitKeys(rows)
    units.has_role("plot")                   # whether the table has such a column
    units.get_key(row)                       # hashable, one value for each unit column
    units.format_label(row, PLOT_ROLES)      # "north/2/101"; equal only for equal keys
    units.format_label(row, PLANT_ROLES)     # "3/17", the position within the plot
    check_merged_rows((units.get_key(row), date, row) for row, date in zip(rows, dates))
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cache

from leafscope.core.errors import DatasetError
from leafscope.datasets.csv_rows import MISSING_VALUES, CsvRow
from leafscope.datasets.lookup import SpellingNormaliser

# Heading stems by role, outermost role first.
_STEMS = {
    "trial": "trial|study|experiment|expt?",
    "site": "site|location|loc|locality|environment|env|farm|station|region|village",
    "field": "field|orchard|vineyard|greenhouse|glasshouse|tunnel|(growth)?chamber|nursery",
    "block": "(sub|incomplete|i)?block|blk|bloc|rep|replicate|replication|bench|zone|section",
    "plot": "(main|whole|field)?plot|parcel",
    "subplot": "(sub)+plot|splitplot|transect|quadrat|bed|tray",
    "row": "(field|plot|tray)?row",
    "column": "(field|plot|tray)?(column|col|range|tier|pass)",
    "pot": "pot",
    "plant": "plant|tree|vine|bush|seedling|individual|(observation|obs|experimental)?unit",
}
_QUALIFIER = "(db)?id|uid|no|nr|num|number|name|code|label|index|indexnumber|tag|barcode"
_HEADINGS = {
    role: re.compile(rf"(id|no|nr|num)?({stems})({_QUALIFIER})?[0-9]*")
    for role, stems in _STEMS.items()
}
ROLES = tuple(_STEMS)
PLOT_ROLES, PLANT_ROLES = ROLES[: ROLES.index("subplot")], ROLES[ROLES.index("subplot") :]

# Words in the heading of a column that describes one observation, and never a unit.
_OBSERVATION_WORDS = re.compile(
    r"(lea(f|ves|flet)|blade|shoot|branch|node|canopy|side|surface|(sub)?sample|photo|image|file"
    r"|scan|shot|view|angle|camera|time(stamp)?|date|day|note|comment|remark|score|rating|severity"
    r"|disease|symptom|diagnosis|label|class|status|trait|value|rater|observer|assessor|scout"
    r"|person|operator|photographer|weather|stage|lat(itude)?|lon(gitude)?)s?"
)
# Field Book exports the device's position under the heading `location`.
_COORDINATES = re.compile(r"-?\d+\.\d{3,}\s*[;, ]\s*-?\d+\.\d{3,}.*")
# Identifiers recur on every date unless a photo is missing; measurements recur only by chance.
MIN_RECURRING_FRACTION = 0.75


def _split_words(heading: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())


@cache
def get_unit_role(heading: str) -> str | None:
    """Return the one of `ROLES` that `heading` names; `unit <any text>` counts as a block."""
    words = _split_words(re.sub("[°º]", "o", heading))
    roles = (role for role, pattern in _HEADINGS.items() if pattern.fullmatch("".join(words)))
    return next(roles, "block" if words[:1] == ["unit"] else None)


class UnitKeys:
    """Builds unit keys from the `extra_cells` of a table's rows, with normalised spelling."""

    def __init__(self, rows: Sequence[CsvRow]) -> None:
        self._rows, self._spellings = rows, SpellingNormaliser()
        self._labels: dict[tuple[str, ...], dict[tuple[str, ...], str]] = {}
        self._columns = sorted(
            (ROLES.index(role), _split_words(heading), heading)
            for heading in (rows[0].extra_cells if rows else ())
            if (role := get_unit_role(heading))
            and not any(_COORDINATES.fullmatch(row.extra_cells[heading]) for row in rows)
        )

    def get_headings(self, roles: Collection[str] = ROLES) -> tuple[str, ...]:
        """Return the headings that have one of `roles`, outermost first."""
        return tuple(heading for index, _, heading in self._columns if ROLES[index] in roles)

    def has_role(self, *roles: str) -> bool:
        """Return whether the table has a column for any of `roles`."""
        return bool(self.get_headings(roles))

    def get_key(self, row: CsvRow, roles: Collection[str] = ROLES) -> tuple[str, ...]:
        """Return a value for each of `get_headings(roles)`, empty where it is missing."""
        headings = self.get_headings(roles)
        return tuple(self._normalise_cell(name, row.extra_cells[name]) for name in headings)

    def format_label(self, row: CsvRow, roles: Collection[str] = ROLES) -> str:
        """Join the key's values with "/", and name the columns where two keys would collide."""
        headings = self.get_headings(roles)
        if headings not in self._labels:
            keys = (self.get_key(other, roles) for other in self._rows)
            labels = self._labels[headings] = {key: "/".join(filter(None, key)) for key in keys}
            counts = Counter(labels.values())
            for key in [key for key, label in labels.items() if counts[label] > 1]:
                pairs = zip(headings, key, strict=True)
                labels[key] = ", ".join(f"{heading}={value}" for heading, value in pairs if value)
        return self._labels[headings][self.get_key(row, roles)]

    def _normalise_cell(self, heading: str, text: str) -> str:
        return "" if text.casefold() in MISSING_VALUES else self._spellings(heading, text)


def check_merged_rows(observations: Iterable[tuple[Hashable, float | str, CsvRow]]) -> None:
    """Raise `DatasetError` if an unrecognised column shows that one key covers several units.

    Each observation is a unit's key, its day or ISO date, and the row. Pass only rows that
    describe a single unit: the photos of a whole plot are expected to differ.
    """
    rows_by_key: defaultdict[Hashable, list[tuple[float | str, CsvRow]]] = defaultdict(list)
    headings: dict[str, str] = {}
    for key, time, row in observations:
        rows_by_key[key].append((time, row))
        headings = row.extra_cells
    for heading in headings:
        if get_unit_role(heading) or any(map(_OBSERVATION_WORDS.fullmatch, _split_words(heading))):
            continue
        if conflict := _find_conflict(heading, rows_by_key.values()):
            first, second = conflict
            raise DatasetError(
                f"{first.location} and {second.location} name the same unit, but differ in the "
                f"column '{heading}' {first.extra_cells[heading], second.extra_cells[heading]}. "
                f"Rename it 'unit {heading}' if it tells units apart, otherwise 'photo {heading}'"
            )


def _find_conflict(
    heading: str, groups: Iterable[list[tuple[float | str, CsvRow]]]
) -> tuple[CsvRow, CsvRow] | None:
    """Return two rows of one group whose values under `heading` behave as identifiers."""
    conflict, recurring, single_date_values = None, [], Counter[frozenset[str]]()
    for group in groups:
        time_indices = {time: index for index, time in enumerate(sorted({t for t, _ in group}))}
        times: defaultdict[str, set[int]] = defaultdict(set)
        examples: dict[str, CsvRow] = {}
        for time, row in group:
            if (value := row.extra_cells[heading].casefold()) not in MISSING_VALUES:
                times[value].add(time_indices[time])
                examples.setdefault(value, row)
        if len(times) < 2:
            continue
        first, second = sorted(times, key=lambda value: min(times[value]))[:2]
        # Values that succeed each other, as growth stages do, can describe one unit.
        concurrent = min(times[second]) <= max(times[first])
        if concurrent:
            conflict = conflict or (examples[first], examples[second])
        if len(time_indices) == 1:
            single_date_values[frozenset(times)] += 1
        else:
            recurring += [concurrent and len(indices) > 1 for indices in times.values()]
    # With one date, the evidence is that the same values split other keys too.
    recurring = recurring or [n > 1 for n in single_date_values.values() for _ in range(n)]
    return conflict if sum(recurring) >= MIN_RECURRING_FRACTION * len(recurring) else None
