"""The comparison of a trial's treatments, with the plot as the experimental unit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

import numpy as np
from scipy import stats

from leafscope.trials.anova import AnovaResult, AnovaTerm, DesignError, fit_anova
from leafscope.trials.curves import ProgressCurve, have_equal_durations
from leafscope.trials.options import MAX_TREATMENTS, AnalysisOptions
from leafscope.trials.plots import RESPONSES, PlotCurve, build_plot_curves, round_value

# Beyond that of the best measured treatment. The most diseased leaves are the likeliest to be
# withheld, so such a treatment's mean can be far too low.
MAX_EXCESS_MISSING_FRACTION = 0.3
ASSUMPTION_SIGNIFICANCE = 0.01
MAX_NORMALITY_TEST_SIZE = 5000  # the limit of the Shapiro-Wilk test
ANOVA_COLUMNS = ("stratum", "response", *AnovaTerm._fields)
RESPONSE_TITLES = {
    "audpc": "AUDPC",
    "relative_audpc": "relative AUDPC",
    "audps": "AUDPS",
    "final": "the last assessment",
}


@dataclass(frozen=True, eq=False)
class ResponseAnalysis:
    """One response in one stratum.

    Attributes:
        plots: The units that have a value, in the order of `anova.residuals`.
        means: By treatment: those of `anova`, or else the arithmetic ones.
        anova: None if the treatments cannot be tested.
        check_mean: The untreated check's mean, if others can be compared with it.
    """

    plots: Sequence[PlotCurve]
    means: dict[str, float]
    anova: AnovaResult | None
    check_mean: float | None

    def get_percent_control(self, treatment: str) -> float | None:
        """Return the reduction of disease from the check's mean, by Abbott's formula."""
        if treatment not in self.means or not self.check_mean or self.check_mean < 0:
            return None
        return 100 * (1 - self.means[treatment] / self.check_mean)


@dataclass(eq=False)
class StratumAnalysis:
    """The units that are compared with each other, such as those of one site."""

    name: str
    plots: Sequence[PlotCurve]
    options: AnalysisOptions
    treatments: dict[str, list[PlotCurve]] = field(init=False)
    responses: dict[str, ResponseAnalysis] = field(init=False)
    notes: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.treatments, self.responses, self.notes = defaultdict(list), {}, []
        for plot in self.plots:
            self.treatments[plot.unit.treatment].append(plot)
        plots, causes = self._select_comparable_plots(), defaultdict(list)
        for response in RESPONSES:
            if measured := [plot for plot in plots if response in plot.responses]:
                self.responses[response], cause = self._analyse_response(response, measured)
                causes[cause].append(RESPONSE_TITLES[response])
        for cause, titles in causes.items():
            subject = "" if len(titles) == len(self.responses) else f" of {', '.join(titles)}"
            self.notes += [f"No ANOVA{subject}, because {cause}."] * bool(cause)
        if not self.responses:
            self.notes.append("No ANOVA, because no unit has a value at the last assessment.")
        elif count := len(plots) - len(self.analysed_plots):
            self.notes.append(f"Units left out for a missing first or last assessment: {count}.")
        self.notes += self._check_assumptions()
        if self.options.check and self.options.check not in self.treatments:
            self.notes.append(f"No percent control, because {self.options.check} is absent.")

    @property
    def has_blocks(self) -> bool:
        """False also if each unit has its own block, since that column then only numbers them."""
        blocks = {plot.unit.block for plot in self.plots}
        return self.options.design != "crd" and 1 < len(blocks) < len(self.plots)

    @property
    def main_response(self) -> str:
        """The first of `RESPONSES` with an ANOVA, or else with means."""
        names = sorted(self.responses, key=lambda name: self.responses[name].anova is None)
        return names[0] if names else RESPONSES[0]

    @property
    def analysed_plots(self) -> Sequence[PlotCurve]:
        """The units that count in `main_response`."""
        return self.responses[self.main_response].plots if self.responses else ()

    @property
    def design_title(self) -> str:
        """The design of `main_response`, as a report would state it."""
        if not self.has_blocks:
            return "Completely randomised design"
        plots = self.analysed_plots or self.plots
        cells = {(plot.unit.block, plot.unit.treatment) for plot in plots}
        blocks, treatments = map(set, zip(*cells, strict=True))
        if len(plots) == len(cells) == len(blocks) * len(treatments):
            return "Randomised complete block design"
        return "Unbalanced block design, with means adjusted for blocks"

    def list_summary_rows(self) -> Iterator[dict[str, object]]:
        """Yield the rows of summary.csv."""
        analysed = set(self.analysed_plots)
        for treatment, plots in self.treatments.items():
            row: dict[str, object] = {"stratum": self.name, "treatment": treatment}
            row["plots"] = len(analysed.intersection(plots))
            for name in RESPONSES:
                result = self.responses.get(name) or ResponseAnalysis((), {}, None, None)
                anova = result.anova
                row[name] = round_value(result.means.get(treatment))
                row[f"{name}_se"] = anova and round_value(anova.standard_errors.get(treatment))
                row[f"{name}_letters"] = anova and anova.letters.get(treatment)
                row[f"{name}_percent_control"] = round_value(result.get_percent_control(treatment))
            yield row | {"missing_percent": round_value(100 * _average_missing(plots))}

    def _select_comparable_plots(self) -> list[PlotCurve]:
        missing = {name: _average_missing(plots) for name, plots in self.treatments.items()}
        limit = min(missing.values()) + MAX_EXCESS_MISSING_FRACTION
        if names := [f"{name} ({x:.0%})" for name, x in missing.items() if x > limit]:
            self.notes.append(
                "Left out of the analysis, because far more is unmeasured than in another "
                f"treatment, which biases a mean: {', '.join(names)}."
            )
        return [plot for plot in self.plots if missing[plot.unit.treatment] <= limit]

    def _analyse_response(
        self, response: str, plots: Sequence[PlotCurve]
    ) -> tuple[ResponseAnalysis, str]:
        """Return the analysis, and the cause if it has no ANOVA."""
        groups, anova, cause = defaultdict(list), None, ""
        for plot in plots:
            groups[plot.unit.treatment].append(plot)
        means = {name: fmean(x.responses[response] for x in each) for name, each in groups.items()}
        durations = [fmean(plot.duration for plot in each) for each in groups.values()]
        if response in ("audpc", "audps") and not have_equal_durations(durations):
            cause = "the treatments were assessed over different numbers of days"
            return ResponseAnalysis(plots, means, None, None), cause
        try:
            if len(groups) > MAX_TREATMENTS:
                raise DesignError(f"there are more than {MAX_TREATMENTS} treatments")
            values = np.array([plot.responses[response] for plot in plots])
            blocks = [plot.unit.block for plot in plots] if self.has_blocks else [""] * len(plots)
            anova = fit_anova(values, [plot.unit.treatment for plot in plots], blocks)
            means = anova.means
        except DesignError as error:
            cause = str(error)
        return ResponseAnalysis(plots, means, anova, means.get(self.options.check or "")), cause

    def _check_assumptions(self) -> list[str]:
        result = self.responses.get(self.main_response)
        if result is None or result.anova is None:
            return []
        residuals, fitted, faults = result.anova.residuals, result.anova.fitted, []
        if stats.shapiro(residuals[:MAX_NORMALITY_TEST_SIZE]).pvalue < ASSUMPTION_SIGNIFICANCE:
            faults.append("are not normal (Shapiro-Wilk)")
        sizes = np.abs(residuals)
        if (
            np.ptp(fitted)
            and np.ptp(sizes)
            and stats.spearmanr(fitted, sizes).pvalue < ASSUMPTION_SIGNIFICANCE
        ):
            faults.append("vary in size with the mean (Spearman)")
        title = RESPONSE_TITLES[self.main_response]
        return [
            f"The residuals of {title} {' and '.join(faults)}, so the letters are approximate; "
            "consider a transformation of plots.csv."
        ] * bool(faults)


@dataclass(frozen=True, eq=False)
class TrialAnalysis:
    """The ANOVA, Tukey's letters and percent control of a trial.

    Attributes:
        strata: One analysis for each site, season and level of a second factor.
        check: The treatment that percent control refers to, if there is one.
    """

    strata: tuple[StratumAnalysis, ...]
    check: str | None

    @classmethod
    def from_curves(cls, curves: Sequence[ProgressCurve], options: AnalysisOptions) -> Self:
        """Analyse the subsamples' `curves`, with options from `AnalysisOptions.resolve_options`."""
        by_stratum = defaultdict(list)
        for plot in build_plot_curves(curves):
            by_stratum[plot.unit.stratum].append(plot)
        strata = (StratumAnalysis(name, plots, options) for name, plots in by_stratum.items())
        return cls(tuple(strata), options.check)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out or could not be tested, and why."""
        notes = [f"{x.name}: {note}" if x.name else note for x in self.strata for note in x.notes]
        if self.check is None:
            notes.append("For percent control, name the untreated treatment with --check.")
        return tuple(notes)

    def summary_rows(self) -> list[dict[str, object]]:
        """Return the rows of summary.csv: one per treatment and stratum."""
        return [row for stratum in self.strata for row in stratum.list_summary_rows()]

    def anova_rows(self) -> list[dict[str, object]]:
        """Return the rows of anova.csv: one per term, response and stratum."""
        return [
            {"stratum": stratum.name, "response": response}
            | {k: round_value(v) if isinstance(v, float) else v for k, v in term._asdict().items()}
            for stratum in self.strata
            for response, result in stratum.responses.items()
            for term in (result.anova.terms if result.anova else ())
        ]

    def plot_rows(self) -> list[dict[str, object]]:
        """Return the rows of plots.csv: one per experimental unit."""
        return [plot.to_dict() for stratum in self.strata for plot in stratum.plots]

    def tidy_rows(self) -> list[dict[str, object]]:
        """Return the rows of tidy.csv: one per experimental unit and assessment."""
        return [row for x in self.strata for plot in x.plots for row in plot.list_assessments()]


def _average_missing(plots: Sequence[PlotCurve]) -> float:
    return fmean(plot.missing_fraction for plot in plots)
