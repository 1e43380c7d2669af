"""A model that a user fitted must not depend on the shipped networks, which upgrades replace."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from inference.stand_in_bundle import substitute_bundle

import leafscope

SCRIPT = """
import json, leafscope, sys
diagnosis = leafscope.diagnose(sys.argv[1], model="taught")
anomaly = leafscope.anomaly.score(sys.argv[1], model="anomaly")
print(json.dumps([leafscope.__file__, diagnosis.to_dict(), anomaly.to_dict()]))
"""


@pytest.mark.integration
def test_few_shot_and_anomaly_models_need_no_shipped_file(data, tmp_path, monkeypatch):
    substitute_bundle(monkeypatch, tmp_path)
    for class_directory in (data / "beans/train").iterdir():
        (destination := tmp_path / "dataset" / class_directory.name).mkdir(parents=True)
        for photo in sorted(class_directory.iterdir())[
            : 12 if destination.name == "healthy" else 4
        ]:
            shutil.copy(photo, destination)
    model = leafscope.teach(tmp_path / "dataset", out=tmp_path / "taught", crop="bean", add=True)
    anomaly_model = leafscope.anomaly.fit(tmp_path / "dataset/healthy", out=tmp_path / "anomaly")
    photo = min((data / "beans/valid/bean_rust").iterdir())
    expected = [model.diagnose(photo).to_dict(), anomaly_model.score(photo).to_dict()]
    assert expected[0]["label"].startswith("bean/") and "anomalous" in expected[1]

    # In the working directory, this copy is imported instead of the installed package.
    package_directory, ignore = Path(leafscope.__file__).parent, shutil.ignore_patterns("models")
    shutil.copytree(package_directory, tmp_path / "leafscope", ignore=ignore)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, photo], cwd=tmp_path)
    imported_path, *actual = json.loads(output)
    assert Path(imported_path).is_relative_to(tmp_path.resolve()) and actual == expected
