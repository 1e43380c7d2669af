"""Record the golden outputs.

Usage: python tests/golden/record.py DATA_DIRECTORY [SCENARIO...]

Run it only when a change is meant to alter predictions, and review the difference.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from scenarios import SCENARIO_NAMES, run_scenario

if __name__ == "__main__":
    data_directory, output_directory = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parent
    for name in sys.argv[2:] or SCENARIO_NAMES:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            outputs = run_scenario(name, data_directory)
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in outputs.items()]
        (output_directory / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
