"""Uploaded photos: their size limit, and their storage in a project without the GPS position."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import File, UploadFile

from leafscope.core.errors import ImageError
from leafscope.core.files import hash_bytes, sanitise_filename, write_atomically, write_text
from leafscope.imaging.decoder import read_header
from leafscope.imaging.discovery import is_photo_name
from leafscope.imaging.formats.captures import hash_capture
from leafscope.imaging.formats.pillow_reader import open_image
from leafscope.imaging.metadata.location import strip_location
from leafscope.labelling.store import LabelStore

FORMAT_FILE = ".leafscope-uploads"
FORMAT_VERSION = 2  # Format 1 has no FORMAT_FILE, and stores each upload unchanged.
MAX_PIXELS = 64_000_000  # except for a baseline JPEG, which is decoded at a reduced scale

PhotoUpload = Annotated[UploadFile, File(alias="photo")]


def read_upload(upload: UploadFile) -> bytes:
    """Return the content of `upload`. Call it in a worker, so that queued uploads stay on disk."""
    content, pixel_count = upload.file.read(), 0
    # The decoder reports an unreadable file later.
    with suppress(ImageError), open_image(content) as image:
        is_baseline_jpeg = image.format in ("JPEG", "MPO") and not image.info.get("progressive")
        pixel_count = 0 if is_baseline_jpeg else math.prod(image.size)
    if pixel_count > MAX_PIXELS:
        raise ImageError(
            f"{pixel_count / 1e6:.0f} megapixels is over the server's limit of "
            f"{MAX_PIXELS // 10**6}; a baseline JPEG may be larger"
        )
    return content


def prepare_upload(client_name: str, content: bytes) -> tuple[str, bytes]:
    """Return a safe file name and the bytes to store. Equal uploads give equal results."""
    read_header(content)
    stem, _, suffix = client_name.rpartition(".")
    suffix = suffix.lower() if suffix.isalnum() and is_photo_name(f"a.{suffix}") else "jpg"
    file_name = f"{sanitise_filename(stem) or 'photo'}{_get_hash_suffix(content)}.{suffix}"
    return file_name, strip_location(content)


def migrate_uploads(directory: Path, store: LabelStore | None, warn: Callable[[str], None]) -> None:
    """Strip the uploads of a format 1 project, and move their labels in `store` to the new hashes.

    An interrupted migration is completed by the next call. Files that the user added are unchanged.
    """
    if (directory / FORMAT_FILE).exists():
        return
    for path in sorted(directory.glob(f"*-{'[0-9a-f]' * 10}.*")):
        if not path.is_file() or path.is_symlink():
            continue
        if not path.stem.endswith(_get_hash_suffix(content := path.read_bytes())):
            continue
        try:
            read_header(content)  # Refuses a multi-picture JPEG, which would lose its other photos.
            stripped = strip_location(content)
        except ImageError as error:
            warn(f"Left {path} unchanged: {error}")
            continue
        if stripped != content:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(stripped)
                if store:
                    store.replace_hash(hash_capture(path), hash_capture(temporary_path))
    write_text(directory / FORMAT_FILE, f"{FORMAT_VERSION}\n")


def _get_hash_suffix(uploaded_content: bytes) -> str:
    return f"-{hash_bytes(uploaded_content)[:10]}"
