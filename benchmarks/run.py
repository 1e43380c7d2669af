"""Measure Leafscope beside its peers, and write the tables of docs/speed.md.

Usage: python benchmarks/run.py DATA WORK [PART...]    Run nothing else meanwhile.

The peers are installed on first use, each in an environment of its own: Ultralytics is AGPL.
"""

import argparse
import re
from pathlib import Path

import anomaly_speed
import browser
import commands
import side_by_side
import trade_offs
from common import BENCHMARK_DIRECTORY
from peers import install_peer

from leafscope.core.files import write_text

PAGE_PATH = BENCHMARK_DIRECTORY.parent / "docs/speed.md"
PARTS = {
    "yolo": lambda data, work: side_by_side.measure_speed(
        data, work, install_peer("ultralytics", "ultralytics==8.4.*", "openvino", "nncf")
    ),
    "curve": trade_offs.measure_curve,
    "robustness": trade_offs.measure_robustness,
    "export": browser.measure_exports,
    "commands": commands.measure_commands,
    "patchcore": lambda data, work: anomaly_speed.measure_speed(
        data, work, install_peer("anomalib", "anomalib[cpu]==2.9.*")
    ),
}


def write_result(name: str, text: str) -> None:
    """Write a chart beside the page, or replace the table under the comment `name`."""
    if name.endswith(".svg"):
        write_text(PAGE_PATH.with_name(name), text)
        return
    print(text, end="\n\n", flush=True)
    marker = f"<!-- {name} -->\n"
    before, after = PAGE_PATH.read_text(encoding="utf-8").split(marker)
    write_text(PAGE_PATH, f"{before}{marker}{text}\n" + re.sub(r"\A(\|.*\n)*", "", after))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "work"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    options.work.mkdir(parents=True, exist_ok=True)
    for part in options.parts or PARTS:
        for name, text in PARTS[part](options.data, options.work):
            write_result(name, text)
