"""The experimental unit of each table row: what a treatment was randomised to, usually a plot."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from leafscope.datasets.csv_rows import MISSING_VALUES, CsvRow
from leafscope.datasets.lookup import SpellingNormaliser
from leafscope.datasets.unit_keys import ROLES, UnitKeys

# In order of preference. The first that a table has is its treatment; the rest are further factors.
_FACTOR_STEMS = (
    *("treatment", "trt", "group", "genotype", "cultivar", "variety"),
    *("accession", "germplasm", "entry", "line", "hybrid", "clone"),
)
TREATMENT_HEADINGS = tuple(
    stem + suffix
    for suffix in ("", "name", "id", "code", "no", "number", "1")
    for stem in _FACTOR_STEMS
)
FACTOR_PATTERN = re.compile(rf"({'|'.join(_FACTOR_STEMS)})(name|id|code|no|number)?[0-9]*")
SEASON_PATTERN = re.compile(r"(study|trial)?(year|season)")
ENVIRONMENT_ROLES = ("trial", "site", "field")
# Without a longer gap between dates, a change of year is one season that runs into January.
MAX_SEASON_GAP_DAYS = 90
# By preference: the first that a table has is the unit, and the roles inside it are subsamples.
_UNIT_ROLES = ("plot", "subplot", "block", "pot", "column", "row", "plant")


class ExperimentalUnit(NamedTuple):
    """One replicate of a treatment. The fields are in a survey's store, so only append to them.

    Attributes:
        stratum: Units are compared only within a stratum, such as `site North, cultivar Maris`.
        environment: The trial, site, field and season, whose units share assessment dates.
        block: Empty without blocks.
        name: Distinguishes the units of one treatment and block.
    """

    stratum: str
    environment: str
    treatment: str
    block: str
    name: str


def match_headings(row: CsvRow, pattern: re.Pattern[str]) -> list[str]:
    """Return the headings that match `pattern`, ignoring case, spaces and punctuation."""
    return [h for h in row.extra_cells if pattern.fullmatch(re.sub(r"[\W_]", "", h).lower())]


def spans_several_seasons(days: Collection[float]) -> bool:
    """Return whether `days`, which count from any one date, have a gap between two seasons."""
    return any(b - a > MAX_SEASON_GAP_DAYS for a, b in pairwise(sorted(days)))


def identify_units(rows: Sequence[CsvRow], split_seasons: bool) -> list[ExperimentalUnit]:
    """Return the unit of each of `rows`. Year and season count only if `split_seasons`."""
    keys, spellings = UnitKeys(rows), SpellingNormaliser()
    treatments = [spellings("", row.cells.get("treatment", "")) for row in rows]

    def format_labels(headings: Sequence[str]) -> list[str]:
        cells = ([(h, row.extra_cells[h]) for h in headings] for row in rows)
        return [
            ", ".join(
                f"{h} {spellings(h, x)}" for h, x in pairs if x.casefold() not in MISSING_VALUES
            )
            for pairs in cells
        ]

    def is_crossed(heading: str) -> bool:
        return len({*zip(treatments, format_labels([heading]), strict=True)}) > len({*treatments})

    seasons = match_headings(rows[0], SEASON_PATTERN) if split_seasons else []
    places = [
        h
        for h in (*keys.get_headings(ENVIRONMENT_ROLES), *seasons)
        if len({*format_labels([h])}) > 1
    ]
    # Comparing within each level of a second factor is valid for factorials and for split plots.
    factors = [*filter(is_crossed, match_headings(rows[0], FACTOR_PATTERN))]
    role = next(filter(keys.has_role, _UNIT_ROLES), "block")
    inner_roles = ROLES[ROLES.index("plot") : ROLES.index(role) + 1]
    environments = format_labels(places)
    blocks = [keys.format_label(row, ["block"]) for row in rows]
    names = [keys.format_label(row, inner_roles) for row in rows]
    columns = format_labels(places + factors), environments, treatments, blocks, names
    units = list(map(ExperimentalUnit, *columns))
    replicate_counts = Counter((unit.stratum, unit.treatment) for unit in set(units))
    if places and max(replicate_counts.values()) == 1:  # as in a trial with one replicate per farm
        pairs = zip(units, format_labels(factors), strict=True)
        return [unit._replace(stratum=x, block=unit.environment) for unit, x in pairs]
    return units
