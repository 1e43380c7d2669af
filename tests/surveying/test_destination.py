import os
import shutil
import sys
from pathlib import Path

import pytest
from pyarrow import parquet

import leafscope
from leafscope.core.errors import UsageError
from leafscope.surveying.destination import OUTPUT_NAMES, TreeLocation
from leafscope.surveying.tree import PhotoTree, remove_credentials

from .format_1 import write_format_1
from .helpers import move_file, read_columns, read_outputs, write_photo


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_photos(directory, day):
    """One file is identical in every directory."""
    write_photo(None, Path(directory, "common.jpg"))
    write_photo(None, Path(directory, f"{day}.jpg"), day=day)
    return Path(directory)


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "old_name", "expected"),
    [
        ("north/photos", "south/photos", "photos-survey", ["photos-survey", "photos-survey-south"]),
        ("东田", "西田", "field-survey", ["东田-survey", "西田-survey"]),
    ],
)
def test_two_fields_get_two_default_directories(first, second, old_name, expected, is_format_1):
    roots = create_photos(first, "2024-05-01"), create_photos(second, "2024-05-02")
    if is_format_1:
        write_format_1(roots[0], Path(old_name))
        expected = [old_name, expected[1]]
    else:
        leafscope.survey(first)
    before = Path(expected[0], "survey.sqlite").read_bytes()
    assert leafscope.survey(second).out == Path(expected[1])
    assert Path(expected[0], "survey.sqlite").read_bytes() == before
    for root, name, day in zip(roots, expected, ("2024-05-01", "2024-05-02"), strict=True):
        result = leafscope.survey(root)
        assert (result.out, result.diagnosed) == (Path(name), 0)
        assert read_columns(result, "date") == [("",), (day,)]


def test_another_survey_is_replaced_only_with_overwrite(run_cli):
    leafscope.survey(create_photos("north", "2024-05-01"), out="out")
    before, south = read_outputs(Path("out")), create_photos("south", "2024-05-02")
    assert set(OUTPUT_NAMES) == {name for name in before if not name.startswith(".")}
    with pytest.raises(UsageError, match="out holds a survey of other photos"):
        leafscope.survey(south, out="out")
    assert read_outputs(Path("out")) == before
    assert run_cli("survey", south, "--out", "out", "--overwrite")[0] == 0
    assert read_columns(leafscope.survey(south, out="out"), "date") == [("",), ("2024-05-02",)]


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_relocated_photos_resume(relocate, is_format_1):
    root = create_photos("disk/photos", "2024-05-01")
    write_format_1(root, Path("photos-survey")) if is_format_1 else leafscope.survey(root)
    relocate(root, "mount/photos")
    write_photo(None, Path("mount/photos/new.jpg"), day="2024-06-01")
    result = leafscope.survey("mount/photos")
    assert (result.out, result.diagnosed) == (Path("photos-survey"), 1)
    assert result.photos == {"no_leaf": 3}


@pytest.mark.parametrize("is_format_1", [False, True])
def test_a_partial_copy_does_not_replace_the_survey_of_its_source(is_format_1):
    root = create_photos("north/photos", "2024-05-01")
    shutil.copytree(root, "south/photos")
    write_photo(None, root / "north_only.jpg", day="2024-05-02")
    write_format_1(root, Path("photos-survey")) if is_format_1 else leafscope.survey(root)
    result = leafscope.survey("south/photos")
    assert (result.out, result.photos) == (Path("photos-survey-south"), {"no_leaf": 2})
    with pytest.raises(UsageError, match="holds a survey of other photos"):
        leafscope.survey("south/photos", out="photos-survey")


def test_a_full_copy_resumes_after_a_file_name_was_reused():
    root = create_photos("disk/photos", "2024-05-01")
    leafscope.survey(root)
    write_photo(None, root / "2024-05-01.jpg", day="2024-06-01")
    leafscope.survey(root)
    result = leafscope.survey(shutil.copytree(root, "mount/photos"))
    assert (result.out, result.photos) == (Path("photos-survey"), {"no_leaf": 3})


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
def test_the_output_directory_name_need_not_be_utf_8():
    result = leafscope.survey(
        create_photos("photos", "2024-05-01"), out=os.fsdecode(b"r\xe9sultat")
    )
    with (result.out / "photos.parquet").open("rb") as file:
        assert parquet.read_metadata(file).num_rows == 2


def test_a_moved_project_resumes_with_none_of_its_photos():
    leafscope.survey(create_photos("project/photos", "2024-05-01"), out="project/out")
    move_file(Path("project/photos"), Path("archive"))
    move_file(Path("project"), Path("moved"))
    write_photo(None, Path("moved/photos/new.jpg"), day="2024-06-01")
    assert leafscope.survey("moved/photos", out="moved/out").photos == {"no_leaf": 3}


@pytest.mark.parametrize("password", ["secret", "se/c@r:et"])
def test_a_location_does_not_depend_on_credentials(password):
    url = f"zip://field::sftp://ann:{password}@host/a.zip?token=abc"
    assert remove_credentials(url) == "zip://field::sftp://ann@host/a.zip"
    location = TreeLocation.from_tree(PhotoTree(url), Path())
    assert location == TreeLocation.from_tree(
        PhotoTree("zip://field::sftp://ann:x@host/a.zip"), Path()
    )
    assert location.root is None and PhotoTree(url).name == "a.zip"
