"""The user's choices for a trial's analysis, which are checked before any photo is analysed."""

import re
from collections.abc import Collection
from typing import NamedTuple

from leafscope.core.errors import UsageError
from leafscope.datasets.lookup import SpellingNormaliser
from leafscope.trials.units import ExperimentalUnit

DESIGNS = ("crd", "rcbd")
MAX_TREATMENTS = 1000  # Tukey's test compares every pair
_MAX_LISTED_TREATMENTS = 20
_CHECK_PATTERN = re.compile(r"(un|non)(treated|sprayed)(check|control)?|check|control|utc|ntc")


class AnalysisOptions(NamedTuple):
    """`check` names the untreated treatment, and `design` is one of `DESIGNS`; None infers them."""

    check: str | None = None
    design: str | None = None

    def resolve_options(self, units: Collection[ExperimentalUnit]) -> "AnalysisOptions | None":
        """Return the options with `check` as `units` spell it, or inferred from their names.

        The result is None if `units` have fewer than two treatments to compare.

        Raises:
            UsageError: An option does not fit `units`.
        """
        design = self.design and self.design.lower()
        if design not in (None, *DESIGNS):
            raise UsageError(f"--design must be {' or '.join(DESIGNS)}, not '{self.design}'")
        treatments = sorted({unit.treatment for unit in units} - {""})
        if len(treatments) < 2:
            if self.check is None and design is None:
                return None
            raise UsageError("--check and --design need a --table with two or more treatments")
        if design == "rcbd" and not any(unit.block for unit in units):
            raise UsageError("--design rcbd needs a block or rep column in the table")
        if self.check is None:
            names = [
                x for x in treatments if _CHECK_PATTERN.fullmatch(re.sub(r"[\W_]", "", x).lower())
            ]
            return AnalysisOptions(names[0] if len(names) == 1 else None, design)
        spellings = SpellingNormaliser()
        for name in treatments:
            spellings("", name)
        if (check := spellings("", self.check)) not in treatments:
            listed = ", ".join(treatments[:_MAX_LISTED_TREATMENTS])
            raise UsageError(f"--check '{self.check}' is not a treatment; the table has: {listed}")
        return AnalysisOptions(check, design)


DEFAULT_OPTIONS = AnalysisOptions()
