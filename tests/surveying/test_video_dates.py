import time

import pytest

import leafscope

from .helpers import read_columns, write_photo, write_video

UTC_TAG = {"creation_time": "2024-06-02T01:30:00Z"}  # 18:30 on 1 June in California


@pytest.fixture
def set_time_zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="sets the process's time zone")
@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"tags": {"com.apple.quicktime.creationdate": "2024-06-01T18:30:00-0700"}}, "06-01"),
        ({"tags": {"com.samsung.android.utc_offset": "-0700"}}, "06-01"),
        ({"tags": {"location": "+36.7000-119.8000/"}}, "06-01"),
        ({"tags": {"location": "+35.0000+139.0000/"}, "zone": "PST8"}, "06-02"),
        ({"name": "VID_20240601_182950.mp4"}, "06-01"),
        ({"name": "PXL_20240602_013000123.mp4", "zone": "PST8"}, "06-01"),
        ({"stream_tags": {"handler_name": "GoPro AVC", "timecode": "18:30:00:00"}}, "06-01"),
        ({"photo": {"day": "2024-05-31", "offset": "-07:00"}}, "06-01"),
        ({"photo": {"latitude": 36.7, "longitude": -119.8}}, "06-01"),
        ({"photo": {"day": "2024-06-01", "time": "18:10:00"}}, "06-01"),
        ({"photo": {"day": "2024-06-01"}, "zone": "JST-9"}, "06-02"),
        ({}, "06-02"),
    ],
)
def test_a_video_has_its_local_date(tmp_path, set_time_zone, evidence, expected):
    set_time_zone(evidence.get("zone", "UTC0"))
    path = tmp_path / "field" / evidence.get("name", "walk.mp4")
    frame = write_photo(None, tmp_path / "frame.jpg")
    write_video(path, [frame], UTC_TAG | evidence.get("tags", {}), evidence.get("stream_tags"))
    if "photo" in evidence:
        write_photo(None, tmp_path / "field/photos/a.jpg", **evidence["photo"])
    result = leafscope.survey(path.parent, out=tmp_path / "out", model="fast")
    assert dict(read_columns(result, "source", "date"))[f"{path.name}#t=0"] == f"2024-{expected}"
