"""Atomic writes and output file names."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafscope.core.files import build_output_name, write_atomically


@given(st.text(max_size=300))
def test_output_names_are_safe_and_distinct(name):
    first, second = (build_output_name(Path(directory, "x" + name), ".jpg") for directory in "ab")
    assert first != second
    assert len(first) < 100 and first.isascii() and not set(first) & set('/\\:*?"<>| ')


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_write_follows_a_symbolic_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with write_atomically(tmp_path / "link") as temporary_path:
        temporary_path.write_text("new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"
