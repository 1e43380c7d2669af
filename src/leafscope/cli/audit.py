"""The `leafscope audit` command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope.cli import console
from leafscope.cli.camera import add_camera_options
from leafscope.cli.options import DatasetArgument, OverwriteResultsOption

if TYPE_CHECKING:
    from leafscope.auditing.results import AuditResult
    from leafscope.imaging.camera import Camera

MAX_LINES = 3  # of findings printed per check

_OUT_OPTION = typer.Option("--out", file_okay=False, help="Write report.html and report.json here.")


@add_camera_options
def audit_dataset(
    dataset: DatasetArgument,
    camera: "Camera",
    as_json: Annotated[bool, typer.Option("--json", help="Print every finding as JSON.")] = False,
    out: Annotated[Path | None, _OUT_OPTION] = None,
    overwrite: OverwriteResultsOption = False,
) -> None:
    """Find near-duplicates, label noise, invalid files and background bias in a data set."""
    from leafscope.auditing.api import audit
    from leafscope.auditing.report import REPORT_HTML

    if not (out or as_json):
        console.log_message("Add --out DIR for a report with images of the findings.")
    result = audit(
        dataset, out=out, camera=camera, overwrite=overwrite, progress=console.track_progress
    )
    if as_json:
        console.print_json(result.to_dict())
    else:
        _print_summary(result)
    if out:
        console.log_message(f"The report is {out / REPORT_HTML}")
    console.report_failures(
        [f"{case.subject}: {case.detail}" for case in result.problems if case.failed]
    )


def _print_summary(result: "AuditResult") -> None:
    console.print_lines(
        f"{result.dataset}: {sum(result.photos.values()):,} photos, {result.layout}", ""
    )
    findings = _format_findings(result)
    for name, (title, count, remark) in result.checks.items():
        count_text = "-" if count is None else f"{count:,}"
        console.stdout.print(f"{count_text:>6}  {title}", style="bold" if count else "", end="")
        lines, omitted = findings[name][:MAX_LINES], findings[name][MAX_LINES:]
        lines += [f"and {len(omitted):,} more"] if omitted else []
        console.print_lines(f" ({remark})", *(f"{'':10}{line}" for line in lines))


def _format_findings(result: "AuditResult") -> dict[str, list[str]]:
    """Return one line per finding, under the keys of `AuditResult.checks`."""
    lines: dict[str, list[str]] = {name: [] for name in result.checks}
    for group in result.twins:
        line = f"{group.photos[0].path} = {group.photos[-1].path} ({', '.join(group.kinds)})"
        lines["across" if group.across_splits else "within"].append(line)
    for first, second in ((conflict.first, conflict.second) for conflict in result.conflicts):
        lines["conflicts"].append(f"{first.path}: {first.label}, but {second.path}: {second.label}")
    for item in result.suspects:
        lines["suspects"].append(f"{item.path}: {item.label}; predicted {item.model_label}")
    for test in sorted((test for test in result.shortcuts if test.found), key=lambda t: -t.auroc):
        lines["shortcuts"].append(f"{test.crop or 'all classes'}: AUROC {test.auroc:.2f}")
    lines["rare"] = [f"{c.name}: {sum(c.photos.values())}" for c in result.classes[::-1] if c.rare]
    for counts in (counts for counts in result.classes if counts.missing_from):
        lines["missing"].append(f"{counts.name}: not in {' or '.join(counts.missing_from)}")
    for problem, count in Counter(case.problem for case in result.problems).most_common():
        lines["problems"].append(f"{problem}: {count:,}")
    return lines
