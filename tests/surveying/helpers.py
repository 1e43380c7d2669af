"""Writers of test photos and videos, and readers of a survey's outputs."""

import csv

import av
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from leafscope.core.ledger import LEDGER_FILE
from leafscope.surveying.schema import STORE_FILE


def write_photo(
    source, path, latitude=None, longitude=None, day=None, time="10:00:00", offset=None
):
    """Copy the photo `source`, or write a blank one if it is None, with this EXIF metadata."""
    exif = Image.Exif()
    if latitude is not None:
        gps = exif.get_ifd(IFD.GPSInfo)
        for value, tag, hemispheres in (
            (latitude, GPS.GPSLatitude, "NS"),
            (longitude, GPS.GPSLongitude, "EW"),
        ):
            minutes, seconds = divmod(abs(value) * 3600, 60)
            gps[tag], gps[tag - 1] = (*divmod(minutes, 60), seconds), hemispheres[value < 0]
    if day:
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{day.replace('-', ':')} {time}"
    if offset:
        exif.get_ifd(IFD.Exif)[Base.OffsetTimeOriginal] = offset
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.open(source) if source else Image.new("RGB", (64, 48), "grey")
    image.save(path, quality=95, exif=exif)
    return path


def write_video(path, photos, tags=None, stream_tags=None):
    """Write a video that shows each photo for one second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options={"movflags": "use_metadata_tags"}) as container:
        container.metadata.update(tags or {"creation_time": "2024-06-01T10:00:00Z"})
        stream = container.add_stream("mpeg4", rate=10, width=480, height=480, bit_rate=4_000_000)
        stream.metadata.update(stream_tags or {})
        for photo in photos:
            pixels = np.asarray(Image.open(photo).resize((480, 480)))
            for _ in range(10):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def read_columns(result, *names):
    """Return the sorted values of these columns of photos.csv, for the photos that count."""
    counted = (row for row in read_csv(result.out / "photos.csv") if not row["duplicate_of"])
    return sorted(tuple(row[name] for name in names) for row in counted)


def move_file(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return source.rename(target)


def read_outputs(directory):
    paths = (path for path in directory.iterdir() if path.name not in (STORE_FILE, LEDGER_FILE))
    return {path.name: path.read_bytes() for path in paths if path.is_file()}
