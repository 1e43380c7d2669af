"""The photos and videos under a local directory or an fsspec URL."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import fsspec

from leafscope.core.errors import DatasetError, ImageError, LeafscopeError
from leafscope.imaging import discovery
from leafscope.imaging.formats import video
from leafscope.imaging.formats.captures import list_capture_files
from leafscope.imaging.formats.pages import format_page_name
from leafscope.imaging.formats.pillow_reader import check_file_size
from leafscope.imaging.types import ImageSource

STILL = -1.0  # `SurveyItem.second` of a photo; page N of a multi-page file has STILL - N
# The keys, in any fsspec backend's file info, whose values change with the file's content.
_INFO_KEYS = {"size", "etag", "mtime", "lastmodified", "last_modified", "created", "crc", "modify"}


@contextmanager
def _translate_errors(error_type: type[LeafscopeError]) -> Iterator[None]:
    """Raise `error_type` for any exception, since each fsspec backend has its own."""
    try:
        yield
    except LeafscopeError:
        raise
    except Exception as error:
        cause = remove_credentials(str(getattr(error, "strerror", None) or error))
        raise error_type(f"cannot read it: {cause}") from error


def remove_credentials(text: str) -> str:
    """Remove the password and the query, which can hold a token, from each URL in `text`."""
    text = re.sub(r"(://[^/:@]+):(?!:)(?:(?!://).)*@", r"\1@", text)
    return re.sub(r"(://[^?\s]*)\?(?:(?!::)\S)*", r"\1", text)


def decode_path(path: str | bytes) -> str:
    """Return `path` as valid Unicode."""
    return os.fsencode(path).decode(errors="backslashreplace")


def parse_file_size(signature: str) -> int | None:
    """Return the size in bytes that a signature holds; of a capture, that of its first file."""
    match = re.search(r"(?:^|\('size', )(\d+)", signature)
    return int(match[1]) if match else None


class ListedFile(NamedTuple):
    """A file in a listing. `path` is relative to the tree; `signature` changes with the file."""

    path: str
    signature: str
    is_link: bool = False


class SurveyItem(NamedTuple):
    """A photo, page or frame. `path` is relative to the tree; `digest` identifies the content."""

    path: str
    second: float
    digest: str

    @property
    def page_number(self) -> int | None:
        """The page of a multi-page file, from 1; otherwise None."""
        return round(STILL - self.second) if self.second < STILL else None

    @property
    def name(self) -> str:
        """The path, with `#page=N` for a page or `#t=SECOND` for a frame."""
        text = decode_path(self.path)
        if self.page_number:
            return format_page_name(text, self.page_number)
        return text if self.second == STILL else f"{text}#t={self.second:g}"


@dataclass(frozen=True)
class PhotoTree:
    """The files under `root`, an absolute directory or a URL, or only its file `file_name`."""

    root: str
    file_name: str | None = None

    @classmethod
    def from_location(cls, location: str | os.PathLike[str]) -> "PhotoTree":
        """Return the tree of a directory or a single file; raise `DatasetError` if missing."""
        text = os.fspath(location)
        _open_file_system.cache_clear()  # An archive may have changed since the last survey.
        tree = cls(text.rstrip("/") if "://" in text else os.path.abspath(text))
        if not tree.has_path():
            raise DatasetError(f"{tree.name}: no such file or directory")
        file_system, root = _open_file_system(tree.root)
        if file_system.isfile(root):
            return cls(*(tree.root.rsplit("/", 1) if tree.is_remote else os.path.split(tree.root)))
        return tree

    @property
    def is_remote(self) -> bool:
        """Whether `root` is a URL."""
        return "://" in self.root

    @property
    def name(self) -> str:
        """The last path component only, since a URL can hold a password."""
        if self.file_name:
            return self.file_name.partition("?")[0] if self.is_remote else self.file_name
        root = remove_credentials(self.root) if self.is_remote else self.root
        name = root.replace("\\", "/").rpartition("/")[2]
        return name.rpartition("@")[2] if self.is_remote else name

    @_translate_errors(DatasetError)
    def has_path(self, path: str = "") -> bool:
        """Return whether `path`, by default the root, exists."""
        file_system, root = _open_file_system(self.root)
        return bool(file_system.exists(f"{root}/{path}" if path else root))

    def list_files(self) -> Iterator[ListedFile]:
        """Yield every photo and video."""
        with _translate_errors(DatasetError):
            yield from self._list_remote() if self.is_remote else self._list_local()

    def read_signature(self, path: str) -> str:
        """Return the file's signature, which is empty if the file is missing or inaccessible."""
        try:
            if self.is_remote:
                file_system, root = _open_file_system(self.root)
                with _translate_errors(ImageError):
                    return _format_signature(file_system.info(f"{root}/{path}"))
            stats = [file.stat() for file in list_capture_files(Path(self.root, path))]
        except (ImageError, OSError):
            return ""
        return " ".join(f"{stat.st_size}:{stat.st_mtime_ns}" for stat in stats)

    def read_item(self, item: SurveyItem) -> ImageSource:
        """Return a local path, a remote file's bytes, or a decoded video frame."""
        if item.second > STILL:
            with self.open_file(item.path) as file:
                return video.read_frame(file, item.second)
        if not self.is_remote:
            path = Path(self.root, item.path)
            return Path(format_page_name(path, item.page_number)) if item.page_number else path
        file_system, root = _open_file_system(self.root)
        with _translate_errors(ImageError):
            check_file_size(file_system.size(f"{root}/{item.path}"))
            return bytes(file_system.cat_file(f"{root}/{item.path}"))

    @contextmanager
    def open_file(self, path: str) -> Iterator[IO[bytes]]:
        """Open `path` for binary reading; any failure raises `ImageError`."""
        file_system, root = _open_file_system(self.root)
        with _translate_errors(ImageError), file_system.open(f"{root}/{path}", "rb") as file:
            yield file

    def _list_local(self) -> Iterator[ListedFile]:
        root = Path(self.root)
        resolved_root, resolve_directory = root.resolve(), lru_cache(1)(Path.resolve)
        list_all = partial(discovery.find_photos, root, include_videos=True)
        for path in [root / self.file_name] if self.file_name else list_all():
            relative_path = path.relative_to(root)
            is_direct = resolve_directory(path.parent) == resolved_root / relative_path.parent
            name = relative_path.as_posix()
            yield ListedFile(name, self.read_signature(name), os.path.islink(path) or not is_direct)

    def _list_remote(self) -> Iterator[ListedFile]:
        file_system, root = _open_file_system(self.root)
        if self.file_name:
            walk = [(root, None, {self.file_name: file_system.info(f"{root}/{self.file_name}")})]
        else:
            walk = file_system.walk(root, detail=True, on_error="raise")
        for directory, _, infos in walk:
            prefix = directory.removeprefix(root).strip("/")
            if not any(map(discovery.is_ignored_name, prefix.split("/"))):
                photo_names = filter(discovery.is_leaf_photo_name, sorted(infos))
                for name in [*photo_names, *discovery.select_video_names(infos)]:
                    path, info = f"{prefix}/{name}".lstrip("/"), infos[name]
                    yield ListedFile(path, _format_signature(info), bool(info.get("islink")))


def _format_signature(info: dict[str, Any]) -> str:
    return repr(sorted((key, value) for key, value in info.items() if key.lower() in _INFO_KEYS))


@lru_cache(maxsize=4)
def _open_file_system(root: str) -> tuple[Any, str]:
    """Return the fsspec file system of `root`, and the path of `root` in it."""
    if "://" not in root:
        return fsspec.filesystem("file"), root
    file_system, path = fsspec.url_to_fs(root, use_listings_cache=False)
    return file_system, path.rstrip("/")
