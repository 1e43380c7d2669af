"""Identification of the plant that each row of a trial table describes."""

from collections.abc import Sequence
from dataclasses import dataclass

from leafscope.core.errors import DatasetError
from leafscope.datasets.csv_rows import CsvRow
from leafscope.datasets.lookup import SpellingNormaliser
from leafscope.datasets.unit_keys import UnitKeys
from leafscope.trials import units
from leafscope.trials.units import ExperimentalUnit, match_headings

_PLANT_ROLES = ("plant", "pot", "subplot", "plot", "row", "column", "block")  # by preference


@dataclass(frozen=True, order=True)
class TrialPlant:
    """The identity of a plant; trials often restart plant numbers in each treatment or plot.

    `unit` is the experimental unit of which the plant is a subsample.
    `identifiers` has the heading and value of every further column that identifies the plant.
    `environment` has the trial, site, field and season; the plants of one share assessment dates.
    """

    unit: ExperimentalUnit
    treatment: str
    block: str
    plant: str
    identifiers: tuple[tuple[str, str], ...] = ()
    environment: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The plant's name within its treatment."""
        values = self.block, *(value for _, value in self.identifiers), self.plant
        return " ".join(filter(None, values))

    def to_dict(self) -> dict[str, object]:
        """Return the CSV columns that identify the plant."""
        columns = {"treatment": self.treatment, "block": self.block, "plant": self.plant}
        return columns | {
            f"table_{heading}" if heading in columns else heading: value
            for heading, value in self.identifiers
        }


class PlantColumns:
    """The identifying columns of `rows`. Year and season count only if `split_seasons`."""

    def __init__(self, rows: Sequence[CsvRow], split_seasons: bool) -> None:
        self._units, self._spellings = UnitKeys(rows), SpellingNormaliser()
        get_headings, row_units = (
            self._units.get_headings,
            units.identify_units(rows, split_seasons),
        )
        self._row_units = {row.location: unit for row, unit in zip(rows, row_units, strict=True)}
        seasons = match_headings(rows[0], units.SEASON_PATTERN) if split_seasons else []
        self._factors = match_headings(rows[0], units.FACTOR_PATTERN) + seasons
        self._environment = (*get_headings(units.ENVIRONMENT_ROLES), *seasons)
        plant_role = next(filter(self._units.has_role, _PLANT_ROLES), None)
        self._block_heading = next(iter(get_headings(["block"]) or get_headings(["plot"])), "")
        self.plant_heading = get_headings([plant_role])[0] if plant_role else ""
        # Reported as `plant` and `block`, and therefore not under their own headings.
        self.renamed_headings = {self.plant_heading, *get_headings(["block"])[:1]}

    def check_empty_cells(self, rows: Sequence[CsvRow]) -> None:
        """Raise DatasetError if a row's empty cell is all that separates it from another plant."""
        records = [(self._get_values(row), self.get_plant(row).treatment, row) for row in rows]
        for heading in dict.fromkeys(h for values, *_ in records for h in values if not values[h]):
            keyed = [
                ((treatment, *(values | {heading: ""}).values()), values[heading], row)
                for values, treatment, row in records
            ]
            filled = {key: row for key, value, row in keyed if value}
            for key, value, row in keyed:
                if not value and key in filled:
                    raise DatasetError(
                        f"{row.location} has no {heading}, and may be the plant of "
                        f"{filled[key].location} or another; fill in the cell"
                    )

    def _get_values(self, row: CsvRow) -> dict[str, str]:
        values = dict(zip(self._units.get_headings(), self._units.get_key(row), strict=True))
        return values | {
            name: self._spellings(name, row.extra_cells[name]) for name in self._factors
        }

    def get_plant(self, row: CsvRow) -> TrialPlant:
        """Return the plant of `row`; raise DatasetError if its plant cell is empty."""
        values = self._get_values(row)
        if not row.extra_cells[self.plant_heading]:
            raise DatasetError(f"{row.location} has no plant")
        return TrialPlant(
            self._row_units[row.location],
            self._spellings("", row.cells.get("treatment", "")),
            values.get(self._block_heading, ""),
            values[self.plant_heading],
            tuple(item for item in values.items() if item[0] not in self.renamed_headings),
            tuple(values[heading] for heading in self._environment),
        )
