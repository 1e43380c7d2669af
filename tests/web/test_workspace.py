"""Stored uploads, and workspaces with damaged parts."""

import shutil
import time

import pytest
from fastapi.testclient import TestClient
from imaging.image_factory import create_test_image, encode_image
from PIL import Image

import leafscope
from leafscope.core.files import hash_bytes
from leafscope.imaging.metadata.exif import read_capture_metadata
from leafscope.inference.model_directory import SHIPPED_DIRECTORY
from leafscope.labelling.api import STORE_FILE
from leafscope.web.app import create_app
from leafscope.web.middleware import RequestLimits
from leafscope.web.projects import Workspace


def build_located_photo(seed):
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (48.0, 51.0, 0.0), 3: "E", 4: (2.0, 17.0, 40.0)}
    return encode_image(create_test_image(seed=seed), exif=exif)


def start_client(directory, warn=pytest.fail):
    app = create_app([leafscope.load()], Workspace(directory, warn=warn), None, RequestLimits())
    return TestClient(app, base_url="http://localhost")


def wait_for_state(client, project):
    while (state := client.get(f"/api/projects/{project}").json())["progress"]:
        time.sleep(0.05)
    return state


def test_upload_is_stored_once_and_without_position(tmp_path):
    client = start_client(tmp_path)
    client.post("/api/projects", json={"name": "bean"})
    for name in ("a.jpg", "a.jpg", "copy.jpg"):
        files = {"photo": (name, build_located_photo(0))}
        response = client.post("/api/projects/bean/photos", files=files)
        assert response.status_code == 204 and "content-type" not in response.headers
    assert [read_capture_metadata(path).latitude for path in tmp_path.rglob("*.jpg")] == [None] * 2
    assert leafscope.label(tmp_path / "photos/bean").tally().photos == 1


def test_labels_of_original_files_are_imported_for_their_uploads(tmp_path):
    (original := tmp_path / "originals/rust/a.jpg").parent.mkdir(parents=True)
    original.write_bytes(build_located_photo(0))
    client = start_client(tmp_path)
    client.post("/api/projects", json={"name": "bean"})
    client.post("/api/projects/bean/photos", files={"photo": ("a.jpg", original.read_bytes())})
    session = leafscope.label(tmp_path / "photos/bean")
    session.import_labels(tmp_path / "originals")
    assert list(session.labels().values()) == [("rust",)]


def test_format_1_project_keeps_its_labels_and_loses_its_positions(tmp_path):
    (directory := tmp_path / "photos/bean").mkdir(parents=True)
    contents = [build_located_photo(seed) for seed in range(3)]
    uploads = [directory / f"leaf-{hash_bytes(content)[:10]}.jpg" for content in contents[:2]]
    user_file = directory / "own-0123456789.jpg"
    for path, content in zip([*uploads, user_file], contents, strict=True):
        path.write_bytes(content)
    expected = {uploads[0].name: ("ok",), uploads[1].name: ("rust",), user_file.name: ("spot",)}
    for name, labels in expected.items():
        leafscope.label(directory).answer(name, *labels)

    client = start_client(tmp_path)
    client.post("/api/projects/bean/photos", files={"photo": ("renamed.jpg", contents[0])})
    session = leafscope.label(directory)
    assert session.labels() == expected and (session.tally().photos, session.tally().missing) == (
        3,
        0,
    )
    assert [read_capture_metadata(path).latitude for path in uploads] == [None, None]
    assert user_file.read_bytes() == contents[2]


def test_migration_leaves_a_multi_picture_upload_unchanged(tmp_path):
    content = encode_image(
        create_test_image(), "MPO", save_all=True, append_images=[create_test_image(seed=1)]
    )
    (path := tmp_path / f"photos/bean/pair-{hash_bytes(content)[:10]}.jpg").parent.mkdir(
        parents=True
    )
    path.write_bytes(content)
    warnings = []
    Workspace(tmp_path, warn=warnings.append)
    assert path.read_bytes() == content and path.name in warnings[0]


def test_damaged_models_and_projects_are_named_and_skipped(tmp_path):
    for name in ("a-valid", "bad-hash", "bad-manifest", "no-manifest", "same-name"):
        shutil.copytree(SHIPPED_DIRECTORY / "fast", tmp_path / "models" / name)
    (tmp_path / "models/bad-hash/namer.onnx").write_bytes(b"")
    (tmp_path / "models/bad-manifest/manifest.json").write_text("{")
    (tmp_path / "models/no-manifest/manifest.json").unlink()
    manifest = tmp_path / "models/same-name/manifest.json"
    manifest.write_text(manifest.read_text().replace('"name": "fast"', '"name": "field"'))
    (project := tmp_path / "photos/bad-store").mkdir(parents=True)
    (project / STORE_FILE).write_text("not a database" * 20)
    for seed in range(5):
        create_test_image(seed=seed).save(project / f"{seed}.jpg")

    warnings = []
    client = start_client(tmp_path, warnings.append)
    expected = ("bad-store", "bad-hash", "bad-manifest", "no-manifest", "same-name")
    assert all(name in warning for name, warning in zip(expected, warnings, strict=True))
    assert [model["name"] for model in client.get("/api/models").json()] == ["field", "fast"]
    assert STORE_FILE in wait_for_state(client, "bad-store")["error"]
    assert (project / STORE_FILE).read_text() == "not a database" * 20


@pytest.mark.integration
def test_teach_route_requires_a_healthy_class(tmp_path):
    (directory := tmp_path / "photos/bean").mkdir(parents=True)
    for seed in range(6):
        create_test_image(seed=seed).save(directory / f"{seed}.jpg")
        leafscope.label(directory).answer(f"{seed}.jpg", "AB"[seed % 2])
    client = start_client(tmp_path)
    state = wait_for_state(client, "bean")
    keys = (
        "name takes_uploads fewest progress error questions accuracy photos labelled skipped "
        "missing classes healthy explicitly_healthy failures"
    )
    assert list(state) == keys.split()
    response = client.post("/api/projects/bean/teach", json={"healthy": []})
    assert response.status_code == 400 and "among: A, B." in response.json()["detail"]
    assert client.post("/api/projects/bean/teach", json={"no_healthy": True}).status_code == 202
    taught = wait_for_state(client, "bean")["taught"]
    assert taught["healthy"] == []
    assert list(taught) == ["name", "classes", "photos", "accuracy", "interval", "healthy", "kept"]
