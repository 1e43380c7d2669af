"""Multi-page files: which frames are pages, and the `FILE#page=N` name of one page."""

import os
import re
from pathlib import Path
from typing import Any

import PIL.Image
from PIL import ExifTags

from leafscope.core.errors import ImageError
from leafscope.imaging.types import FilePath

_PAGE_NAME = re.compile(r"(.+)#page=(\d{1,9})", re.DOTALL)
_MP_ENTRIES_TAG = 0xB002
_AUXILIARY_MARKERS = re.compile(rb"hdrgm|gainmap|depth|disparity|iso:ts:21496", re.IGNORECASE)


def format_page_name(path: FilePath, page_number: int) -> str:
    """Return the source name of one page; `page_number` starts at 1."""
    return f"{os.fspath(path)}#page={page_number}"


def parse_page_name(source: FilePath) -> tuple[Path, int | None]:
    """Split `scan.tif#page=2` into its path and page number. An existing path is never split."""
    match = _PAGE_NAME.fullmatch(os.fspath(source))
    if match is None or os.path.lexists(source):
        return Path(source), None
    return Path(match[1]), int(match[2])


def select_page(frame_indices: list[int], page_number: int | None) -> int:
    """Return the frame index of `page_number`, which may be None only if there is one page."""
    page_count = len(frame_indices)
    if page_number is None:
        check_page_count(page_count)
        return frame_indices[0]
    if not 1 <= page_number <= page_count:
        raise ImageError(f"page {page_number} is out of range: the page count is {page_count}")
    return frame_indices[page_number - 1]


def check_page_count(page_count: int) -> None:
    """Raise `ImageError` if a file that is read as one image has several pages."""
    if page_count > 1:
        raise ImageError(
            f"expected one image, found {page_count} pages or frames; "
            "save each as its own file, or select one by path as FILE#page=1"
        )


def list_frames(pil_image: PIL.Image.Image) -> list[int]:
    """Return the indices of the frames that are photos. May seek in `pil_image`; not for TIFF."""
    frame_count = getattr(pil_image, "n_frames", 1)
    if pil_image.format != "MPO":
        return list(range(frame_count))
    size, frame_indices = pil_image.size, [0]
    for index in _list_mpo_candidates(pil_image):
        try:
            pil_image.seek(index)
        except (OSError, ValueError, SyntaxError, EOFError):
            continue  # Editors strip the appended images but keep their index entries.
        if (pil_image.size, pil_image.mode) == (size, "RGB") and not _is_auxiliary(pil_image):
            frame_indices.append(index)
    pil_image.seek(0)
    return frame_indices


def _list_mpo_candidates(mpo_image: Any) -> list[int]:
    """Return the later frames whose MP type can be that of a photo.

    The type `Undefined` is ambiguous: cameras use it for gain and depth maps, Pillow for photos.
    """
    has_auxiliary_images = ExifTags.Base.Make in mpo_image.getexif() or _is_auxiliary(mpo_image)
    photo_types = ("Multi-Frame", "Baseline", *(() if has_auxiliary_images else ("Undefined",)))
    return [
        index
        for index, entry in enumerate(mpo_image.mpinfo[_MP_ENTRIES_TAG])
        if index and entry["Attribute"]["MPType"].startswith(photo_types)
    ]


def _is_auxiliary(mpo_image: Any) -> bool:
    """Return whether the current frame's metadata mentions a gain map or a depth map."""
    return any(_AUXILIARY_MARKERS.search(segment) for _, segment in mpo_image.applist)
