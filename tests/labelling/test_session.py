"""Labelling, import and export, on a stand-in encoder."""

import io
import json
import shutil

import pytest
from datasets.builders import write_photo
from inference.stand_in_bundle import substitute_bundle

import leafscope
from leafscope.core.errors import DatasetError, UsageError
from leafscope.datasets import read_dataset
from leafscope.labelling.api import LabelProposal
from leafscope.labelling.store import LeafAnnotation

LAYOUTS = ["csv", "folders", "yolo", "coco"]
LABELS = {
    "a/IMG_1.jpg": ("rust", "miner"),
    "b/IMG_1.jpg": ("bean/healthy",),
    "b/IMG_1.png": ("=1+1",),
    "é 2.jpg": ("no_leaf",),
}
PROPOSALS = [
    LabelProposal("c.jpg", ("bean/rust",), 0.9, True),
    LabelProposal("d.jpg", ("spot",), 0.4),
]


@pytest.fixture(scope="module", autouse=True)
def stand_in_bundle(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield substitute_bundle(monkeypatch, tmp_path_factory.mktemp("bundle"))


def write_photos(directory):
    for index, name in enumerate([*LABELS, "c.jpg", "d.jpg"]):
        write_photo(directory / name, size=(80 + index, 60))
    return directory


@pytest.fixture
def session(tmp_path):
    session = leafscope.label(write_photos(tmp_path / "photos"))
    for name, labels in LABELS.items():
        session.answer(name, *labels)
    return session


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labels_survive_export_and_import(session, tmp_path, layout):
    output_path = tmp_path / ("out.csv" if layout == "csv" else "out")
    assert session.export(output_path, layout) == 4
    new_session = leafscope.label(tmp_path / "photos", store=tmp_path / "new.sqlite")
    new_session.import_labels(output_path)
    label_count = 1 if layout == "folders" else None
    expected = {name: labels[:label_count] for name, labels in LABELS.items()}
    if layout in ("yolo", "coco"):
        del expected["é 2.jpg"]  # A photo without a box may be unannotated.
    assert new_session.labels() == expected
    before = session.store.read_annotations()
    session.import_labels(output_path)
    assert session.store.read_annotations() == before
    assert session.undo() and session.store.read_annotations() == before
    with pytest.raises(UsageError, match="exists"):
        session.export(output_path, layout)


@pytest.mark.parametrize("layout", ["yolo", "coco"])
def test_boxes_survive_export_and_import(session, tmp_path, layout):
    annotation = (
        LeafAnnotation(labels=("rust", "miner"), box=(1, 2, 30.5, 40)),
        LeafAnnotation(labels=("ok",), box=(40, 0, 84, 60)),
    )
    key = session.index.hash_photo(tmp_path / "photos/c.jpg")
    session.store.add_annotations([(key, "c.jpg", annotation)])
    session.export(tmp_path / "out", layout)
    session.answer("c.jpg", "other")
    session.import_labels(tmp_path / "out")
    assert session.store.read_annotations()[key] == annotation
    assert "c.jpg" in session.undo() and session.labels()["c.jpg"] == ("other",)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_exported_proposals_cannot_be_read_as_labels(session, tmp_path, layout, monkeypatch):
    monkeypatch.setattr(session, "proposals", lambda: PROPOSALS)
    output_path = tmp_path / ("out.csv" if layout == "csv" else "out")
    assert session.export(output_path, layout, proposals=True) == (2 if layout == "csv" else 1)
    for read in (session.import_labels, read_dataset):
        with pytest.raises(DatasetError, match="model"):
            read(output_path / "bean" if layout == "folders" else output_path)
    assert session.labels() == LABELS


def test_json_keys_and_csv_columns(session, run_cli, tmp_path, monkeypatch):
    query = json.loads(run_cli("label", tmp_path / "photos", "--next", 1)[1])
    assert list(query) == ["schema", "photo", "model_labels", "confidence", "sure", "why"]
    monkeypatch.setattr(session, "proposals", lambda: PROPOSALS)
    session.export(tmp_path / "labels.csv")
    session.export(tmp_path / "proposals.csv", proposals=True)
    header = "path,label,conditions,labelled_by,confidence,sure"
    lines = (tmp_path / "labels.csv").read_text("utf-8").splitlines()
    assert lines[0] == header and "photos/a/IMG_1.jpg,rust,miner,person,," in lines
    lines = (tmp_path / "proposals.csv").read_text("utf-8").splitlines()
    assert lines[:2] == [header, "photos/c.jpg,bean/rust,,model,0.9,True"]

    session.export(tmp_path / "coco", "coco", proposals=True)
    document = json.loads((tmp_path / "coco/annotations.json").read_text())
    assert list(document) == ["info", "images", "annotations", "categories"]
    assert " ".join(document["images"][0]) == "id file_name width height"
    expected_keys = "id image_id category_id bbox area iscrowd box_by score"
    assert " ".join(document["annotations"][0]) == expected_keys


def test_labels_follow_a_moved_photo_and_outlast_a_removed_one(session, tmp_path):
    root = tmp_path / "photos"
    (root / "a/IMG_1.jpg").rename(root / "moved.jpg")
    shutil.move(root / "b", tmp_path / "removed")
    write_photo(root / "b/IMG_1.jpg", size=(33, 44))
    resumed = leafscope.label(root)
    assert resumed.labels() == {"moved.jpg": ("rust", "miner"), "é 2.jpg": ("no_leaf",)}
    assert resumed.tally().missing == 2


def test_test_photos_are_neither_queried_nor_imported(tmp_path):
    (write_photos(tmp_path) / "test").mkdir()
    shutil.copyfile(tmp_path / "c.jpg", tmp_path / "test/copy.jpg")
    rows = "path,label,split\nc.jpg,a,train\nd.jpg,a,test\na/IMG_1.jpg,b,train\n"
    (tmp_path / "labels.csv").write_text(rows)
    session = leafscope.label(tmp_path)
    assert "2 left out" in session.import_labels(tmp_path / "labels.csv")[-1]
    assert session.labels() == {"a/IMG_1.jpg": ("b",)}
    assert {query.photo for query in session.next(9)} == {"b/IMG_1.jpg", "b/IMG_1.png", "é 2.jpg"}


def test_invalid_photos_and_labels_are_rejected(session, tmp_path):
    for name, labels in (("../x.jpg", ["a"]), ("c.jpg", [" "]), ("c.jpg", ["healthy", "rust"])):
        with pytest.raises(UsageError):
            session.answer(name, *labels)
    session.answer("c.jpg", "../up")
    with pytest.raises(UsageError, match="cannot be a directory name"):
        session.export(tmp_path / "out", "folders")
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
    session.export(tmp_path / "out.csv")
    assert "'=1+1" in (tmp_path / "out.csv").read_text("utf-8")


def test_prompt_accepts_labels_and_corrections(run_cli, tmp_path, monkeypatch):
    input_lines = ["", "r", "<", "h", "rsut", "n", "R|scab", "y", "?", "."]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(input_lines)))
    status, _, _ = run_cli("label", write_photos(tmp_path), "--classes", "healthy,rust")
    session = leafscope.label(tmp_path)
    assert status == 0 and sorted(session.labels().values()) == [("healthy",), ("rust", "scab")]
    assert session.tally().skipped == 1 and len(session.next(9)) == 3
