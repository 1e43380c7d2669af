"""Unit tests of the output guard; tests/cli/test_command_outputs.py covers each command."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafscope.core import outputs
from leafscope.core.errors import OutputError
from leafscope.core.files import write_text
from leafscope.core.ledger import LEDGER_FILE
from leafscope.core.outputs import OutputRequest, guard_directory, guard_file, reserve_artifact
from leafscope.core.temporary import create_temporary_directory

REQUEST = OutputRequest("diagnose", ["field"], ["a.jpg", "b.jpg"])


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_guarded(path, text, request=REQUEST):
    with guard_file(Path(path), request) as staged_path:
        staged_path.write_text(text)


def list_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())


def test_same_or_more_inputs_replace_an_unedited_file():
    write_guarded("x.csv", "first")
    write_guarded("x.csv", "second")
    more = OutputRequest("diagnose", ["field"], ["./b.jpg", "c.jpg", str(Path("a.jpg").absolute())])
    write_guarded("x.csv", "third", more)
    assert Path("x.csv").read_text() == "third"
    assert list_names() == [LEDGER_FILE, "x.csv"]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (OutputRequest("cluster", ["field"], ["a.jpg", "b.jpg"]), "another command"),
        (OutputRequest("diagnose", ["fast"], ["a.jpg", "b.jpg"]), "other inputs"),
        (OutputRequest("diagnose", ["field"], ["a.jpg"]), "lacks 1 of the 3"),
        (OutputRequest("diagnose", ["field"], ["south/a.jpg", "south/b.jpg"]), "other inputs"),
    ],
)
def test_other_runs_are_refused_before_work(request_, cause):
    write_guarded("x.csv", "first")
    with pytest.raises(OutputError, match=f"x.csv .*{cause}"), guard_file(Path("x.csv"), request_):
        pytest.fail("the work started")
    assert Path("x.csv").read_text() == "first"


def test_failed_source_may_be_dropped_or_retried():
    request = OutputRequest("diagnose", sources=["a.jpg", "bad.jpg"], failed_sources={"bad.jpg"})
    write_guarded("x.csv", "first", request)
    write_guarded("x.csv", "second", OutputRequest("diagnose", sources=["a.jpg"]))
    write_guarded("x.csv", "third", OutputRequest("diagnose", sources=["a.jpg", "bad.jpg"]))
    write_guarded("x.csv", "fourth", request)
    assert Path("x.csv").read_text() == "fourth"


def test_file_that_appears_during_the_work_is_kept():
    with pytest.raises(OutputError, match="no record"), guard_file(Path("x.csv"), REQUEST) as path:
        path.write_text("results")
        Path("x.csv").write_text("mine")
    assert Path("x.csv").read_text() == "mine"


def test_overwrite_never_replaces_an_input():
    Path("trial.csv").write_text("mine")
    Path("link.csv").symlink_to("trial.csv")
    for name in ("trial.csv", "link.csv"):
        with pytest.raises(OutputError, match="an input"):
            write_guarded(name, "", OutputRequest("x", [Path("trial.csv")], overwrite=True))
    assert Path("trial.csv").read_text() == "mine"


def test_empty_file_and_symbolic_link_are_written_through():
    Path("empty.csv").touch()
    Path("link.csv").symlink_to("empty.csv")
    write_guarded("link.csv", "first")
    write_guarded("link.csv", "second")
    assert Path("link.csv").is_symlink() and Path("empty.csv").read_text() == "second"


def test_outputs_move_alone_or_with_their_inputs(monkeypatch):
    write_guarded("project/out/x.csv", "first", OutputRequest("x", sources=["project/a.jpg"]))
    shutil.copytree("project", "copy")
    write_guarded("copy/out/x.csv", "second", OutputRequest("x", sources=["copy/a.jpg"]))
    shutil.move("project/out", "moved")
    write_guarded("moved/x.csv", "third", OutputRequest("x", sources=["project/a.jpg"]))
    assert [Path(d, "x.csv").read_text() for d in ("copy/out", "moved")] == ["second", "third"]


def test_interrupted_replacement_leaves_a_replaceable_file(monkeypatch):
    write_guarded("x.csv", "first")
    replace = outputs.os.replace
    for is_moved in (False, True):

        def interrupt_replace(*paths, is_moved=is_moved):
            if is_moved:
                replace(*paths)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(outputs.os, "replace", interrupt_replace)
            write_guarded("x.csv", "interrupted")
        write_guarded("x.csv", f"after {is_moved}")
    assert Path("x.csv").read_text() == "after True"


def test_lock_covers_the_directory_but_not_sibling_files():
    with guard_directory(Path("out"), REQUEST, ["report.html"]):
        with pytest.raises(OutputError, match="out is locked"):
            guard_directory(Path("out"), REQUEST, ["other.html"]).__enter__()
        with guard_file(Path("out/a.csv"), REQUEST):
            write_guarded("out/b.csv", "sibling")
            with pytest.raises(OutputError, match="a.csv is locked"):
                write_guarded("out/a.csv", "second writer")
    assert list_names("out") == [LEDGER_FILE, "b.csv"]


def test_backup_keeps_each_unrecorded_file_that_differs():
    for text in ("edited", "edited again"):
        write_text(Path("out/a.csv"), text)
        write_text(Path("out/b.csv"), "new")
        Path("out", LEDGER_FILE).unlink(missing_ok=True)
        with guard_directory(Path("out"), REQUEST, ["a.csv", "b.csv"], backup=True) as output:
            for name in ("a.csv", "b.csv"):
                (output.staging / name).write_text("new")
    backups = {str(path): path.read_text() for path in Path("out").glob("previous*/*")}
    assert backups == {
        "out/previous-results/a.csv": "edited",
        "out/previous-results-2/a.csv": "edited again",
    }


@pytest.mark.parametrize("path", ["file/model", "file/a/model", "/proc/model", "x" * 300 + "/m"])
def test_unwritable_destination_is_named_before_work(path):
    Path("file").write_text("mine")
    for guard in (reserve_artifact(Path(path), print), guard_directory(Path(path), REQUEST)):
        with pytest.raises(OutputError, match=f"cannot write {path}: ") as error, guard:
            pytest.fail("the work started")
        assert "tmp-" not in str(error.value)


def test_failed_run_leaves_nothing():
    with pytest.raises(ZeroDivisionError), guard_directory(Path("a/b"), REQUEST, ["x"]) as output:
        (output.staging / "x").write_text(str(1 / 0))
    assert list_names() == []


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_temporary_directory_of_a_killed_process_is_removed(signal_number):
    script = f"""
import signal, pathlib
from leafscope.core.temporary import *
with clean_up_on_sigterm(), create_temporary_directory(pathlib.Path()) as directory:
    (directory / "features.npy").touch()
    signal.raise_signal({int(signal_number)})
"""
    with create_temporary_directory(Path()) as live_directory:
        live_names = list_names()
        assert subprocess.run([sys.executable, "-c", script]).returncode == -signal_number
        assert (list_names() == live_names) == (signal_number == signal.SIGTERM)
        with create_temporary_directory(Path()):
            pass
        assert list_names() == live_names and live_directory.is_dir()


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["diagnose", "cluster", "edit"]),
            st.frozensets(st.sampled_from(["a", "é\udcff", "../b"])),
        ),
        max_size=6,
    )
)
def test_file_is_replaced_exactly_when_nothing_is_lost(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("out") / "résultat 1?.csv"
    owner = expected = None
    for index, (command, sources) in enumerate(steps):
        request = OutputRequest(command, sources=list(sources))
        if command == "edit":
            path.write_text(str(index))
        elif owner is None or (owner[0] == command and owner[1] <= sources):
            write_guarded(path, str(index), request)
        else:
            with pytest.raises(OutputError):
                write_guarded(path, str(index), request)
            assert path.read_text() == expected
            continue
        owner, expected = (command, sources), str(index)
        assert path.read_text() == expected
