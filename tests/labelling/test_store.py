import random
import sqlite3
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscope.core.errors import DatasetError
from leafscope.labelling.store import LabelStore, LeafAnnotation

WRITER_PROGRAM = """
import itertools, pathlib, sys
from leafscope.labelling.store import LabelStore, LeafAnnotation
store = LabelStore(pathlib.Path(sys.argv[1]))
annotation = (LeafAnnotation(labels=("rust",)),)
for step in itertools.count(len(store.read_annotations()) // 50):
    store.add_annotations((f"{step}-{n}", "", annotation) for n in range(50))
    print(step, flush=True)
"""


def test_other_files_are_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("my notes " * 50)
    with pytest.raises(DatasetError, match="not a database"):
        LabelStore(tmp_path / "notes.txt")
    sqlite3.connect(tmp_path / "other.db").execute("CREATE TABLE mine (a)")
    with pytest.raises(DatasetError, match="other program"):
        LabelStore(tmp_path / "other.db")


def test_format_1_store_keeps_every_annotation(tmp_path):
    leaves = '[{"labels":["a","b"],"box":[1,2,3,4]},{"labels":["c"],"box":null}]'
    sqlite3.connect(tmp_path / "old").executescript(
        "PRAGMA application_id = 1280535650; PRAGMA user_version = 1;"
        "CREATE TABLE answers (id INTEGER PRIMARY KEY, step, photo, path, leaves, given);"
        "INSERT INTO answers VALUES (1, 1, 'f0', 'a.jpg', '[]', '');"
        f"INSERT INTO answers VALUES (2, 2, 'f0', 'a.jpg', '{leaves}', '')"
    )
    expected = LeafAnnotation(labels=("a", "b"), box=(1, 2, 3, 4)), LeafAnnotation(labels=("c",))
    assert LabelStore(tmp_path / "old").read_annotations() == {"f0": expected}


@pytest.mark.integration
@settings(max_examples=15)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=3))
def test_any_label_text_is_stored_unchanged(tmp_path_factory, labels):
    store = LabelStore(tmp_path_factory.mktemp("store") / "labels.sqlite")
    annotation = (LeafAnnotation(labels=tuple(labels)),)
    store.add_annotations([("photo", "a.jpg", annotation)])
    assert store.read_annotations() == {"photo": annotation}


@pytest.mark.integration
def test_killing_a_writer_loses_no_committed_annotation(tmp_path):
    for seed in range(5):
        command = [sys.executable, "-c", WRITER_PROGRAM, tmp_path / "store"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            first_line = writer.stdout.readline()
            time.sleep(random.Random(seed).uniform(0, 0.05))
            writer.kill()
            step_count = int((first_line + writer.stdout.read()).split()[-1]) + 1
        stored_count = len(LabelStore(tmp_path / "store").read_annotations())
        assert stored_count in (50 * step_count, 50 * step_count + 50)
