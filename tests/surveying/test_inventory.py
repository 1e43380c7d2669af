"""What counts in a survey as its files are archived, moved, edited, copied and linked."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from PIL import Image, ImageOps

import leafscope

from .format_1 import write_format_1
from .helpers import move_file, read_columns, read_csv, write_photo, write_video

MAY, JUNE = "2024-05-01", "2024-06-01"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "field"


@pytest.fixture
def run_survey(root, tmp_path):
    return lambda **options: leafscope.survey(root, out=tmp_path / "out", **options)


@pytest.fixture(params=[1, 2], ids=["format 1", "current format"])
def begin_survey(request, root, tmp_path, run_survey):
    return run_survey if request.param == 2 else lambda: write_format_1(root, tmp_path / "out")


@pytest.mark.parametrize("archive", ["../archive", "archive/north", "north/2024-05", "旧/north"])
def test_archived_photos_stay_when_their_names_are_reused(
    root, begin_survey, run_survey, rust_photo, mildew_photo, archive
):
    photo = write_photo(rust_photo, root / "north/IMG_1.jpg", 50, 5, MAY)
    begin_survey()
    move_file(photo, root / archive / photo.name)
    write_photo(mildew_photo, photo, 50, 5, JUNE)
    for diagnosed_count in (1, 0):
        result = run_survey()
        assert result.diagnosed == diagnosed_count
        assert read_columns(result, "date", "plot", "label", "latitude") == [
            (MAY, "north", "apple/rust", "50.0"),
            (JUNE, "north", "squash/powdery_mildew", "50.0"),
        ]
    is_outside = archive.startswith("..")
    assert (result.out / "report.html").read_text("utf-8").count("<img") == 2 - is_outside
    assert run_survey(prune=True).photos == {"diseased": 2 - is_outside}


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("archive", ["../archive", "old"])
def test_an_archived_photo_keeps_its_table_row(
    root, run_survey, tmp_path, rust_photo, mildew_photo, archive, is_format_1
):
    photo, table = write_photo(rust_photo, root / "a.jpg"), tmp_path / "plots.csv"
    header, may_row, june_row = (
        "photo,plot,plant,date,lat,lon",
        f"a,A,7,{MAY},50,5",
        f"a,B,8,{JUNE}",
    )
    table.write_text(f"{header}\n{may_row}")
    if is_format_1:
        placement = {"plot": "A", "plant": "7", "date": MAY, "latitude": 50.0, "longitude": 5.0}
        write_format_1(root, tmp_path / "out", {"a.jpg": placement})
    else:
        run_survey(table=table)
    move_file(photo, root / archive / photo.name)
    write_photo(mildew_photo, photo)
    for lines in ([june_row], [may_row, june_row]):
        table.write_text("\n".join([header, *lines]))
        actual = read_columns(run_survey(table=table), "date", "plot", "plant", "latitude")
        assert actual == [(MAY, "A", "7", "50.0"), (JUNE, "B", "8", "")]


def test_moved_renamed_and_edited_photos_count_once(
    root, begin_survey, run_survey, rust_photo, mildew_photo
):
    moved, renamed, edited, touched = (
        write_photo(rust_photo, root / f"north/{index}.jpg", 50 + index, 5, MAY)
        for index in range(4)
    )
    begin_survey()
    move_file(moved, root / "south/0.jpg")
    move_file(renamed, root / "north/renamed.jpg")
    write_photo(mildew_photo, edited, 52, 5, MAY)
    touched.touch()
    assert read_columns(run_survey(), "source", "plot", "label") == [
        ("north/2.jpg", "north", "squash/powdery_mildew"),
        ("north/3.jpg", "north", "apple/rust"),
        ("north/renamed.jpg", "north", "apple/rust"),
        ("south/0.jpg", "south", "apple/rust"),
    ]


@pytest.mark.parametrize("first_day", [None, MAY])
def test_an_undated_replacement_keeps_the_earlier_result(
    root, run_survey, rust_photo, mildew_photo, first_day
):
    photo = write_photo(rust_photo, root / "a.jpg", day=first_day)
    run_survey()
    write_photo(mildew_photo, photo)
    for diagnosed_count in (1, 0):
        result = run_survey()
        assert result.diagnosed == diagnosed_count and "Archived photos" in result.notes[0]
        expected = [("apple/rust", "True"), ("squash/powdery_mildew", "False")]
        assert read_columns(result, "label", "archived") == expected
    assert run_survey(prune=True).photos == {"diseased": 1}


@pytest.mark.parametrize("first_day", [None, MAY])
def test_an_undated_edit_counts_once(root, run_survey, rust_photo, first_day):
    photo = write_photo(rust_photo, root / "a.jpg", day=first_day)
    run_survey(model="fast")
    for edit in (Image.Image.copy, ImageOps.mirror, lambda image: image.rotate(90, expand=True)):
        edit(Image.open(photo)).save(photo, quality=50)  # Saving drops the EXIF date.
        result = run_survey(model="fast")
        assert (result.diagnosed, read_columns(result, "archived")) == (1, [("False",)])


def test_the_same_scene_with_a_new_lesion_is_another_photo(root, run_survey, rust_photo):
    photo = write_photo(rust_photo, root / "latest.jpg")
    run_survey(model="fast")
    image = Image.open(photo)
    x, y = image.width // 2, image.height // 2
    image.paste("black", (x, y, x + image.width // 16, y + image.height // 16))
    image.save(photo)
    assert len(read_columns(run_survey(model="fast"), "source")) == 2


def test_format_2_resumes_and_keeps_replaced_photos(root, run_survey, rust_photo, mildew_photo):
    _, replaced = (write_photo(rust_photo, root / f"{index}.jpg", index, 5) for index in (1, 2))
    with closing(sqlite3.connect(run_survey().out / "survey.sqlite")) as database:
        database.execute("ALTER TABLE files DROP COLUMN table_unit")
        database.executescript("DROP TABLE thumbnails; PRAGMA user_version = 2")
    write_photo(mildew_photo, replaced)  # The earlier version has no thumbnail, so it is kept.
    assert run_survey().diagnosed == 1
    Image.open(replaced).rotate(180).save(replaced)  # This version has a thumbnail.
    expected = [("1.jpg", "False"), ("2.jpg", "False"), ("2.jpg", "True")]
    assert read_columns(run_survey(), "source", "archived") == expected


def test_a_name_reused_on_the_same_day_is_another_photo(root, run_survey):
    for time, expected_count in (("09:00:00", 1), ("15:00:00", 2)):
        write_photo(None, root / "IMG_1.jpg", day=MAY, time=time)
        assert run_survey().photos == {"no_leaf": expected_count}


def test_format_1_migration_recovers_dates_missing_from_the_last_report(
    root, run_survey, tmp_path, rust_photo
):
    original = write_photo(rust_photo, root / "a.jpg", day=MAY)
    shutil.copyfile(original, root / "a copy.jpg")
    write_format_1(root, tmp_path / "out")
    shutil.rmtree(root)
    write_photo(rust_photo, original, day=JUNE)
    write_format_1(root, tmp_path / "out")
    result = run_survey()
    assert (result.diagnosed, read_columns(result, "date")) == (0, [(MAY,), (JUNE,)])


def test_archived_results_are_kept_under_other_settings(root, run_survey, rust_photo, mildew_photo):
    archived = write_video(root / "a.mp4", [rust_photo, rust_photo])
    write_video(root / "b.mp4", [mildew_photo, mildew_photo])
    run_survey(every=1)
    archived.unlink()
    result = run_survey(every=2, model="fast")
    assert read_columns(result, "source", "model", "archived") == [
        ("a.mp4#t=0", "field", "True"),
        ("a.mp4#t=1", "field", "True"),
        ("b.mp4#t=0", "fast", "False"),
    ]
    assert "another model or crop: 2" in result.notes[-1]


def test_a_deleted_file_that_failed_is_removed(root, run_survey):
    write_photo(None, root / "a.jpg")
    (root / "empty.jpg").touch()
    assert run_survey().failures
    (root / "empty.jpg").unlink()
    assert run_survey().photos == {"no_leaf": 1}


def test_exact_copies_count_once(root, run_survey, rust_photo):
    original = write_photo(rust_photo, root / "north/a.jpg", 50, 5, MAY)
    expected = run_survey().incidence
    for index in range(30):
        shutil.copyfile(original, root / f"{index}.jpg")
    result = run_survey()
    assert (result.incidence, result.diagnosed, result.photos) == (expected, 0, {"diseased": 1})
    copies = [row["duplicate_of"] for row in read_csv(result.out / "photos.csv")]
    assert copies.count("north/a.jpg") == 30


def test_a_symbolic_link_never_renames_a_plot(root, run_survey, tmp_path, rust_photo):
    photo = write_photo(rust_photo, root / "north/a.jpg")
    (root / "best").mkdir()
    (root / "best/a.jpg").symlink_to(photo)
    (root / "latest").symlink_to(photo.parent)
    (root / "west").symlink_to(write_photo(None, tmp_path / "disk/b.jpg").parent)
    assert read_columns(run_survey(), "plot") == [("north",), ("west",)]
    (root / "alias").symlink_to(root / "west")
    assert read_columns(run_survey(), "plot") == [("north",), ("west",)]
    (table := tmp_path / "plots.csv").write_text("photo,plot\nlatest/a.jpg,A")
    assert read_columns(run_survey(table=table), "plot") == [("A",), ("west",)]


def test_every_page_of_a_scan_counts(root, begin_survey, run_survey, rust_photo, mildew_photo):
    root.mkdir()
    first, second = (Image.open(photo) for photo in (rust_photo, mildew_photo))
    first.save(root / "scan.tif", save_all=True, append_images=[second])
    begin_survey()
    assert read_columns(run_survey(), "source", "label") == [
        ("scan.tif#page=1", "apple/rust"),
        ("scan.tif#page=2", "squash/powdery_mildew"),
    ]


@pytest.mark.parametrize("heading", ["Site", "location", "field", "Block", "plot_number", "row"])
def test_every_identifying_column_separates_plants(root, run_survey, tmp_path, heading):
    for name, day in (("a", MAY), ("b", JUNE)):
        write_photo(None, root / f"{name}.jpg", day=day)
    lines = [f"photo,{heading},farm,plant,date", f"a,1,x,1,{MAY}", f"b,2,x,1,{MAY}"]
    (table := tmp_path / "plots.csv").write_text("\n".join(lines))
    assert run_survey(table=table).incidence[0]["no_leaf"] == 2
