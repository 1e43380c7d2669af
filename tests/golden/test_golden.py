"""Predictions, keys, columns, flags and routes equal those that `record.py` stored."""

import json
from pathlib import Path

import pytest
from golden.scenarios import SCENARIO_NAMES, run_scenario

# ONNX Runtime's integer kernels differ between processors. Text, such as statuses, labels and
# cache keys, must match exactly, as must integers below 1 / RELATIVE_TOLERANCE.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.02, 0.02
BOX_TOLERANCE = 2  # pixels
MIN_CANDIDATE_PROBABILITY = 0.1  # less probable candidates can swap ranks within the tolerance
QUICK_SCENARIOS = {"field", "fast", "anomaly", "interfaces"}
PARAMETERS = [
    pytest.param(name, marks=() if name in QUICK_SCENARIOS else pytest.mark.integration)
    for name in SCENARIO_NAMES
]


def assert_matches(actual, expected, path):
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        if path.rpartition("[")[0].endswith("candidates") and (
            expected.get("probability", 1) < MIN_CANDIDATE_PROBABILITY
        ):
            expected = {"probability": expected["probability"]}
        for key in expected:
            assert_matches(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_matches(*pair, f"{path}[{index}]")
    elif type(expected) in (int, float):
        tolerance = BOX_TOLERANCE if ".box" in path else ABSOLUTE_TOLERANCE
        assert actual == pytest.approx(expected, rel=RELATIVE_TOLERANCE, abs=tolerance), path
    else:
        assert actual == expected, path


@pytest.mark.parametrize("name", PARAMETERS)
def test_outputs_match_the_golden_file(name, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = json.loads(Path(__file__).with_name(f"{name}.json").read_text())
    assert_matches(run_scenario(name, data), expected, name)
