"""The treatment grid and its hot spots."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import product
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.stats import false_discovery_control, hypergeom

from leafscope.core.types import Array
from leafscope.diagnosis.results import Diagnosis
from leafscope.metrics.proportions import compute_wilson_interval
from leafscope.surveying.incidence import UnitCounts

METRES_PER_DEGREE = 111_195
SITE_GAP_METRES = 250  # units further apart than about twice this are in different fields
VISIT_DURATION = timedelta(days=3)  # scouting one field may take this long
FALSE_DISCOVERY_RATE = 0.05

CellIndex = tuple[int, int]
"""Row and column."""


@dataclass(frozen=True)
class GridCell:
    """One square of the treatment grid.

    Attributes:
        site: The number of its field, from 1; the field with the most units is first.
        counts: The units of the latest visit.
        action: `treat`, `scout` or `leave`.
        bounds: West, south, east and north, in degrees.
        date: The ISO date of the latest visit, or empty.
    """

    index: CellIndex
    site: int
    counts: UnitCounts
    action: str
    is_hot_spot: bool
    bounds: tuple[float, float, float, float]
    date: str

    def to_geojson(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the geometry and the properties of the cell's GeoJSON feature."""
        west, south, east, north = (round(edge, 7) for edge in self.bounds)
        ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
        conditions = "|".join(name for name, _ in self.counts.conditions.most_common())
        properties = {"action": self.action, "hot_spot": self.is_hot_spot, "site": self.site}
        properties |= {"date": self.date or None, "conditions": conditions}
        properties |= self.counts.compute_statistics()
        return {"type": "Polygon", "coordinates": [ring]}, properties


class TreatmentGrid:
    """Square cells at fixed coordinates, so that two surveys of one field are aligned."""

    def __init__(self, cell_metres: float, treat_above: float) -> None:
        self.cell_metres, self.treat_above = cell_metres, treat_above
        # A field's columns depend on its extent, so units are binned last; each takes 20 bytes.
        self._positions, self._outcome_indices = array("d"), array("I")
        self._outcomes: dict[tuple[str, Diagnosis], int] = {}

    def add_unit(self, unit: Diagnosis, latitude: float, longitude: float, day: str) -> None:
        """Add a sampling unit, unless it has no leaf. `day` is an ISO date, or empty."""
        if unit.status != "no_leaf":
            fields = {name: getattr(unit, name) for name in ("status", "conditions", "abnormal")}
            outcome = day, Diagnosis(source="", model="", **fields)
            self._positions.extend((latitude, longitude))
            self._outcome_indices.append(self._outcomes.setdefault(outcome, len(self._outcomes)))

    def compute_cells(self) -> list[GridCell]:
        """Return every cell that has a unit, by site, row and column."""
        positions = np.asarray(self._positions).reshape(-1, 2)
        sites = _group_sites(positions, max(SITE_GAP_METRES, 2 * self.cell_metres))
        outcomes, cells = list(self._outcomes), list[GridCell]()
        for site, indices in enumerate(sites, start=1):
            site_outcomes = (outcomes[self._outcome_indices[index]] for index in indices)
            cells += self._bin_site(site, positions[indices], site_outcomes)
        return cells

    def _bin_site(
        self, site: int, positions: Array, outcomes: Iterator[tuple[str, Diagnosis]]
    ) -> Iterator[GridCell]:
        latitudes, longitudes = positions.T
        height = self.cell_metres / METRES_PER_DEGREE
        # One width, that at a whole degree of latitude, keeps a field's columns straight.
        degree = (round(latitudes.min()) + round(latitudes.max())) // 2
        width = height / math.cos(math.radians(min(abs(degree), 89)))
        # Columns start at the antimeridian for a field across it, so that no cell spans it.
        crosses_antimeridian = np.ptp(longitudes) > 180
        offsets = longitudes % 360 - 180 if crosses_antimeridian else longitudes
        visits = defaultdict[CellIndex, dict[str, UnitCounts]](lambda: defaultdict(UnitCounts))
        for latitude, offset, (day, unit) in zip(latitudes, offsets, outcomes, strict=True):
            visits[math.floor(latitude / height), math.floor(offset / width)][day].add_unit(unit)
        latest = {index: sum_latest_visit(visits[index]) for index in sorted(visits)}
        for (index, counts), is_hot in zip(latest.items(), _find_hot_spots(latest), strict=True):
            south, west = index[0] * height, index[1] * width
            if crosses_antimeridian:
                west += 180 if west < 0 else -180
            north, east = min(south + height, 90), min(west + width, 180)
            bounds = max(west, -180), max(south, -90), east, north
            action = self._decide_action(counts)
            yield GridCell(index, site, counts, action, is_hot, bounds, max(visits[index]))

    def _decide_action(self, counts: UnitCounts) -> str:
        """`leave` needs an interval below the threshold, with unanswered units as diseased."""
        statistics = counts.compute_statistics()
        if statistics["at_least"] >= self.treat_above:
            return "treat"
        _, upper_limit = compute_wilson_interval(statistics["at_most"], statistics["units"])
        return "leave" if max(statistics["at_most"], upper_limit) < self.treat_above else "scout"


def sum_latest_visit(visits: Mapping[str, UnitCounts]) -> UnitCounts:
    """Sum the counts, keyed by ISO date, of the last `VISIT_DURATION` and of undated units.

    An old outbreak must not be treated again, nor a new one be diluted by earlier healthy visits.
    """
    cutoff = max(visits) and str(date.fromisoformat(max(visits)) - VISIT_DURATION)
    return UnitCounts.from_parts(visits[day] for day in visits if day > cutoff or not day)


def _group_sites(positions: Array, gap: float) -> list[Array]:
    """Return each field's indices into `positions` (n, 2), the largest field first.

    Adjacent cubes of side `gap` metres are merged. They are in geocentric space, which has no
    discontinuity at the antimeridian.
    """
    latitudes, longitudes = np.radians(positions).T
    radii = np.cos(latitudes)
    points = np.stack([np.sin(latitudes), radii * np.cos(longitudes), radii * np.sin(longitudes)])
    coordinates = np.floor(points.T * math.degrees(METRES_PER_DEGREE) / gap).astype(np.int32)
    cubes, cube_indices = np.unique(coordinates, axis=0, return_inverse=True)
    keys = [tuple(cube) for cube in cubes.tolist()]
    components = DisjointSet(keys)
    for key in keys:
        for neighbour in filter(components.__contains__, _list_neighbourhood(key)):
            components.merge(key, neighbour)
    site_indices: dict[tuple[int, ...], int] = {}
    labels = np.array([site_indices.setdefault(components[key], len(site_indices)) for key in keys])
    labels = labels[cube_indices.ravel()]
    order = np.argsort(labels, kind="stable")
    sites = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if keys else []
    return sorted(sites, key=len, reverse=True)


def _find_hot_spots(cells: dict[CellIndex, UnitCounts]) -> list[bool]:
    """Flag the cells whose 3 x 3 neighbourhood has significantly more disease than the field."""
    diseased = Counter[tuple[int, ...]]()
    assessed = Counter[tuple[int, ...]]()
    for index, counts in cells.items():
        diseased[index] = counts.statuses["diseased"] + counts.abnormal_count
        assessed[index] = diseased[index] + counts.statuses["healthy"]
    diseased_total, assessed_total = diseased.total(), assessed.total()
    if not diseased_total:
        return [False] * len(cells)
    local_diseased, local_assessed = (
        np.array([sum(values[other] for other in _list_neighbourhood(index)) for index in cells])
        for values in (diseased, assessed)
    )
    p_values = hypergeom.sf(local_diseased - 1, assessed_total, diseased_total, local_assessed)
    is_significant = false_discovery_control(p_values.clip(0, 1)) <= FALSE_DISCOVERY_RATE
    is_above_mean = [diseased[i] * assessed_total > diseased_total * assessed[i] for i in cells]
    return list((is_significant & is_above_mean).tolist())


def _list_neighbourhood(index: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield `index` and every adjacent index, diagonals included."""
    return product(*((value - 1, value, value + 1) for value in index))
