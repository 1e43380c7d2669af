"""The CSV layout."""

from pathlib import Path

import pytest

from leafscope.core.errors import DatasetError
from leafscope.datasets import read_dataset

from .builders import get_note, list_contents, write_file, write_photo

CANONICAL_CSV = "path,label,split,grade\nfield/b.jpg,<b>,train,1\nfield/a.jpg,=1+1,val,2\n"
EXPECTED_CONTENTS = {"train": [("b.jpg", "<b>")], "valid": [("a.jpg", "=1+1")]}
CSV_VARIANTS = {
    "clean": CANONICAL_CSV,
    "bom and crlf": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "semicolons": CANONICAL_CSV.replace(",", ";").replace(";1", ";1,5"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "headings": CANONICAL_CSV.replace("path,label,split", "File Name,CLASS,Split"),
    "empty rows": "\n" + CANONICAL_CSV.replace("\n", "\n,,,\n\n"),
    "title": "Leaf survey; June,,,\n" + CANONICAL_CSV,
    "backslashes": CANONICAL_CSV.replace("/", "\\"),
    "padding": CANONICAL_CSV.replace(",", " , "),
    "quotes": '"' + CANONICAL_CSV.replace(",", '";"').replace("\n", '"\n"')[:-1],
    "another computer": CANONICAL_CSV.replace("field/", "C:\\Users\\me\\Field\\"),
    "bare names": CANONICAL_CSV.replace("field/", "").replace(".jpg", ""),
    "pasted twice": CANONICAL_CSV * 2,
}


@pytest.fixture(name="table_path")
def create_table_path(tmp_path: Path) -> Path:
    for name in "ab":
        write_photo(tmp_path / f"field/{name}.jpg")
    return tmp_path / "labels.csv"


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_variant_is_read_like_the_canonical_file(table_path: Path, variant: str) -> None:
    write_file(table_path, CSV_VARIANTS[variant])
    for path in (table_path, table_path.parent):
        dataset = read_dataset(path)
        assert (dataset.layout, list_contents(dataset)) == ("CSV", EXPECTED_CONTENTS)
        assert not any("Skipped" in sentence for sentence in dataset.notes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CANONICAL_CSV.encode("utf-16"), "not UTF-8"),
        (CANONICAL_CSV.replace("<b>", "brûlure").encode("cp1252"), "not UTF-8"),
        (b"path,grade\nfield/a.jpg,1\n", "no header row with"),
        (b"", "no header row with"),
        (b"path,label\nfield/a.jpg,Pepper, bell\n", "line 2: more cells than headings"),
        (b'path,label\nfield/a.jpg,"rust\nfield/b.jpg,rust\n', "line 3: unexpected end"),
        (CANONICAL_CSV.replace("val", "spare").encode(), "line 3: the split 'spare'"),
    ],
)
def test_malformed_file_error_names_the_cause(table_path: Path, content: bytes, cause: str) -> None:
    table_path.write_bytes(content)
    for path in (table_path, table_path.parent):
        with pytest.raises(DatasetError, match=cause):
            read_dataset(path)


def test_ambiguous_and_incomplete_rows_are_noted(table_path: Path) -> None:
    write_photo(table_path.parent / "plot/a.jpg")
    rows = "plot/a.jpg,rust\na.jpg,rust\nshed/b.jpg,rust\nb.jpg,rust\nb.jpg,spot\nfield/a.jpg\n"
    dataset = read_dataset(write_file(table_path, "path,label\n" + rows))
    assert list_contents(dataset) == {"all": [("a.jpg", "rust")]}
    assert get_note(dataset, "photo is missing") == (
        "(2): a.jpg (labels.csv line 3), shed/b.jpg (labels.csv line 4)."
    )
    assert get_note(dataset, "different labels") == "(1): field/b.jpg."
    assert get_note(dataset, "lack a path or a label") == "(1): labels.csv line 7."


def test_a_no_break_space_does_not_make_a_new_class(table_path: Path) -> None:
    write_file(table_path, "path,label\na.jpg,leaf rust\nb.jpg,leaf\u00a0rust\n")
    assert read_dataset(table_path).labels == ("leaf rust",)


def test_each_split_may_have_its_own_table(table_path: Path) -> None:
    write_file(table_path.with_name("train.csv"), "image,label\nb.jpg,<b>\n")
    write_file(table_path.with_name("val_labels.csv"), "image,label\na.jpg,=1+1\n")
    assert list_contents(read_dataset(table_path.parent)) == EXPECTED_CONTENTS
    write_file(table_path.with_name("other.csv"), CANONICAL_CSV)
    with pytest.raises(DatasetError, match="several tables"):
        read_dataset(table_path.parent)


@pytest.mark.parametrize(
    "content",
    [
        "path,label,rust,Leaf Miner\na.jpg,rust,1,1\nb.jpg,leaf_miner,0,1\n",
        "path;label;rust;leaf_miner\na.jpg;rust;TRUE;x\nb.jpg;leaf_miner;;1,0\n",
        "path,label\na.jpg,rust | leaf_miner\nb.jpg,leaf_miner\n",
        "path,label,conditions\na.jpg,rust,leaf_miner|rust\nb.jpg,leaf_miner,\n",
    ],
)
def test_a_leaf_may_have_several_conditions(table_path: Path, content: str) -> None:
    samples = read_dataset(write_file(table_path, content)).split("all")
    assert [(s.label, s.secondary_labels) for s in samples] == [
        ("rust", ("leaf_miner",)),
        ("leaf_miner", ()),
    ]


@pytest.mark.parametrize(
    ("headings", "diseased_cells", "healthy_cells", "expected"),
    [
        ("rust,scab,healthy", "1,1,0", "0,0,1", ("scab",)),
        ("rust,inoculated", "1,1", "0,0", ()),
        ("rust,healthy", "0.9,0.1", "0.2,0.8", ()),
        ("rust,conditions", "mild,wet", ",sunny", ()),
    ],
)
def test_other_columns_do_not_become_diseases(
    table_path: Path, headings, diseased_cells, healthy_cells, expected
) -> None:
    rows = f"path,label,{headings}\na.jpg,rust,{diseased_cells}\nb.jpg,healthy,{healthy_cells}\n"
    dataset = read_dataset(write_file(table_path, rows))
    assert [sample.secondary_labels for sample in dataset.split("all")] == [expected, ()]
    assert expected or headings.split(",")[1] in get_note(dataset, "do not read as conditions")


def test_model_labelled_rows_are_skipped(table_path: Path) -> None:
    rows = "path,label,labelled_by\na.jpg,'=1+1,person\nb.jpg,rust,model\n"
    assert list_contents(read_dataset(write_file(table_path, rows))) == {"all": [("a.jpg", "=1+1")]}
