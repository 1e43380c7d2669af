import io
import json
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest
from diagnosis.stand_in_models import write_classifier
from fastapi.testclient import TestClient
from imaging.image_factory import create_test_image, encode_image
from PIL import Image

import leafscope
from leafscope.inference.findings import REASONS
from leafscope.web.app import create_app
from leafscope.web.middleware import RequestLimits
from leafscope.web.projects import Workspace

TOKEN = "sixteen-letters-long"


def create_jpeg():
    return encode_image(create_test_image())


@pytest.fixture(scope="module")
def model():
    return leafscope.load()


@pytest.fixture
def create_client(tmp_path, model):
    def create_test_client(token=None, **limits):
        workspace = Workspace(tmp_path / "workspace")
        app = create_app([model], workspace, token, RequestLimits(**limits))
        return TestClient(app, base_url="http://localhost:8000")

    return create_test_client


def test_response_equals_the_command_output(create_client, run_cli, rust_photo):
    expected = json.loads(
        run_cli("diagnose", rust_photo, "--json", "--crop", "apple", "--severity")[1]
    )
    response = create_client().post(
        "/api/diagnose?crop=apple&severity=true",
        files={"photo": ("é <b>.jpg", rust_photo.read_bytes())},
    )
    assert response.json() == expected | {"source": "é <b>.jpg"}
    assert leafscope.Diagnosis.from_json(json.dumps(expected)).to_dict() == expected


@pytest.mark.parametrize("route", ["diagnose", "inspect"])
def test_tiles_is_a_query_parameter(create_client, rust_photo, route):
    client, files = create_client(), {"photo": rust_photo.read_bytes()}
    body = client.post(f"/api/{route}?tiles=2", files=files).json()
    assert body.get("diagnosis", body)["tiles"] == 4
    assert "auto, off or 1 to 8" in client.post(f"/api/{route}?tiles=99", files=files).text


def test_openapi_schema_has_every_key(create_client):
    client = create_client()
    schema = client.get("/openapi.json").json()["components"]["schemas"]["Diagnosis-Output"]
    failed = client.post("/api/diagnose", files={"photo": ("a.jpg", b"")})
    assert failed.status_code == 422 and failed.json()["error"] == "the file is empty"
    assert failed.json().keys() == schema["properties"].keys()


def test_model_list_keys_are_stable(create_client):
    (model,) = create_client().get("/api/models").json()
    assert list(model) == ["name", "crops", "labels"]
    expected = ["name", "pathogen", "symptoms", "look_alikes", "aliases", "tier"]
    assert list(model["labels"]["apple/rust"]) == expected


def test_model_list_gives_each_labels_tier(tmp_path):
    directory = write_classifier(tmp_path / "model", label_tiers={"fig/rust": "single_source"})
    app = create_app([leafscope.load(directory)], Workspace(tmp_path), None, RequestLimits())
    (model,) = TestClient(app, base_url="http://localhost:8000").get("/api/models").json()
    assert [entry["tier"] for entry in model["labels"].values()] == [None, "single_source", None]


def test_page_receives_advice_for_every_reason(create_client):
    response = create_client(TOKEN).get("/locale.js")
    locale = json.loads(response.text.removeprefix("export const locale = ").removesuffix(";"))
    assert all(locale["advice"][reason or "no_leaf"]["page"] for reason in REASONS)


def test_attribution_is_concentrated_in_few_cells(create_client, rust_photo):
    inspection = (
        create_client().post("/api/inspect", files={"photo": rust_photo.read_bytes()}).json()
    )
    assert len(inspection["evidence"]) == len(inspection["diagnosis"]["leaves"])
    cells = [cell for row in inspection["evidence"][0] for cell in row]
    assert max(cells) == 1 and sum(cell > 0.5 for cell in cells) < len(cells) / 4


def test_diagnoses_are_pooled_and_exported(create_client, rust_photo):
    client = create_client()
    results = [
        client.post("/api/diagnose", files={"photo": ("=1+1", content)}).json()
        for content in (create_jpeg(), rust_photo.read_bytes(), b"broken")
    ]
    plant = client.post("/api/pool", json=results).json()
    assert (plant["status"], plant["conditions"]) == ("diseased", ["apple/rust"])
    header, first_row, *_ = client.post("/api/csv", json=results).text.splitlines()
    assert first_row.startswith("'=1+1,")
    assert header == (
        "source,photo_status,photo_label,photo_confidence,photo_conditions,error,leaf,x0,y0,x1,y1,"
        "score,status,label,confidence,abnormal,reason,severity_percent,lesion_count,"
        "severity_reason,photo_crop,photo_health,crop,health,photo_diseased_fraction"
    )


@pytest.mark.parametrize(("label_count", "status_code"), [(100, 200), (101, 400)])
def test_pool_limits_the_number_of_unknown_labels(create_client, label_count, status_code):
    photo = {"source": "a.jpg", "model": "field", "status": "uncertain"}
    candidates = [{"label": f"label {index}", "probability": 0.5} for index in range(label_count)]
    photos = [photo | {"candidates": [candidate]} for candidate in candidates]
    assert create_client().post("/api/pool", json=photos).status_code == status_code


@pytest.mark.parametrize(
    ("query", "cause"),
    [("model=/etc", "no model is called"), ("crop=kelp", "crop"), ("min_score=x", "min_score")],
)
def test_invalid_query_names_the_cause(create_client, query, cause):
    response = create_client().post(f"/api/diagnose?{query}", files={"photo": create_jpeg()})
    assert response.status_code == 400 and cause in response.json()["detail"]


def test_no_route_reads_a_path(create_client, tmp_path):
    (secret := tmp_path / "leaf.jpg").write_bytes(create_jpeg())
    client = create_client()
    assert client.post("/api/diagnose", data={"photo": str(secret)}).status_code == 400
    assert client.get("/%2e%2e/app.py").status_code == 404
    assert client.post("/api/projects", json={"name": "../../up"}).json() == {"name": "up"}
    client.post("/api/projects/up/photos", files={"photo": ("../../../a.py", create_jpeg())})
    (stored,) = (tmp_path / "workspace").rglob("*.*")
    assert (stored.parent.name, stored.suffix) == ("up", ".jpg")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"origin": "http://localhost:9999"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.example:8000", "sec-fetch-site": "same-origin"},
    ],
)
def test_other_sites_are_refused(create_client, headers):
    client = create_client()
    assert client.get("/api/models", headers={"origin": "http://localhost:8000"}).is_success
    assert client.get("/api/models", headers=headers).status_code == 403


def test_token_is_required_for_the_api_and_not_for_health(create_client):
    client = create_client(TOKEN)
    for authorization, status in (("", 401), ("Bearer wrong", 401), (f"Bearer {TOKEN}", 200)):
        assert (
            client.get("/api/models", headers={"authorization": authorization}).status_code
            == status
        )
    assert client.get("/health").json() == {"status": "ok"}


def test_large_uploads_are_refused(create_client):
    client = create_client(upload_bytes=50_000)
    headers = {"content-type": "multipart/form-data; boundary=b"}
    assert client.post("/api/diagnose", files={"photo": bytes(60_000)}).status_code == 413
    chunked = client.post("/api/diagnose", content=iter([bytes(60_000)]), headers=headers)
    assert chunked.status_code == 413
    Image.new("1", (9000, 9000)).save(file := io.BytesIO(), "PNG")
    assert "81 megapixels" in client.post("/api/diagnose", files={"photo": file.getvalue()}).text


@pytest.mark.integration
def test_any_other_address_gets_a_token(start_server):
    if not hasattr(socket, "TCP_QUICKACK"):
        pytest.skip("only Linux has a second loopback address")
    base_url, token = start_server("--model", "fast", "--host", "127.0.0.2").split("#token=")
    with httpx.Client(base_url=base_url, trust_env=False) as client:
        assert client.get("api/models").status_code == 401
        assert client.get("api/models", headers={"authorization": f"Bearer {token}"}).is_success


@pytest.mark.integration
def test_overloaded_server_returns_503_and_recovers(start_server):
    url = start_server("--model", "fast")
    request_head = b"POST /api/diagnose HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
    with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
        client.get("health")
        with ExitStack() as stalled:
            for _ in range(RequestLimits().requests):
                upload = socket.create_connection(("127.0.0.1", urlsplit(url).port))
                stalled.enter_context(upload)
                upload.sendall(
                    request_head + b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
                )
            responses = (client.get("api/models") for _ in range(1000))
            busy = next(response for response in responses if not response.is_success)
            assert client.get("health").is_success
            assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")
        time.sleep(0.5)
        assert client.post("api/diagnose", files={"photo": create_jpeg()}).is_success
