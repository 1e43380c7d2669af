"""The YOLO configuration file, `data.yaml`: class names and the photo paths of each split."""

import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from leafscope.core.errors import DatasetError
from leafscope.datasets.dataset import find_first_split, parse_split_name
from leafscope.datasets.directory import DatasetDirectory, read_lines, split_path
from leafscope.datasets.notes import MISSING_PHOTO_NOTE
from leafscope.imaging.discovery import find_photos

SUFFIXES = (".yaml", ".yml")


class YoloConfig:
    """A parsed configuration file.

    Attributes:
        path: The file.
        names: The class names by decimal index.
        has_keypoints: The label rows have keypoint coordinates after the box.
    """

    def __init__(self, path: Path) -> None:
        try:
            # BaseLoader parses every scalar as a string, which preserves names like `no` or `010`.
            content = yaml.load(path.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise DatasetError(f"{path} is not valid UTF-8 YAML: {error}") from error
        items = content.items() if isinstance(content, dict) else ()
        self._settings = {k.lower(): value for k, value in items if value not in ("", "~", "null")}
        self.path, self.has_keypoints = path, "kpt_shape" in self._settings
        self.names = self._parse_names()

    def list_photos(self, directory: DatasetDirectory) -> Iterator[tuple[Path, str | None]]:
        """Yield each photo that the file lists, with its split."""
        for key, value in self._settings.items():
            if split := parse_split_name(key):
                for source in value if isinstance(value, list) else [value]:
                    yield from ((p, split) for p in self._read_source(str(source), directory))

    def _parse_names(self) -> dict[str, str]:
        names = self._settings.get("names")
        if isinstance(names, list):
            class_count = str(self._settings.get("nc", ""))
            if class_count.isdecimal() and int(class_count) != len(names):
                raise DatasetError(
                    f"{self.path} has `nc: {class_count}` but {len(names)} `names`, so the class "
                    "indices are ambiguous; correct one of them"
                )
            names = {str(index): name for index, name in enumerate(names)}
        if not isinstance(names, dict) or not all(
            key.isdecimal() and isinstance(name, str) for key, name in names.items()
        ):
            raise DatasetError(f"{self.path} needs `names`: a list of classes, or index: class")
        return {str(int(key)): name.strip() for key, name in names.items() if name.strip()}

    def _read_source(self, source: str, directory: DatasetDirectory) -> Iterator[Path]:
        """Yield the photos of `source`, which names a directory or a file of photo paths."""
        path = next(filter(os.path.exists, self._list_candidate_paths(source)), None)
        if path is None:
            directory.notes.add_case(f"Skipped missing paths that {self.path.name} names", source)
        elif path.is_dir():
            yield from find_photos(Path(os.path.abspath(path)), follow_internal_links=True)
        else:
            for line in read_lines(path):
                if photo := directory.find_referenced_photo(line, path):
                    yield photo
                else:
                    directory.notes.add_case(MISSING_PHOTO_NOTE, line, path.name)

    def _list_candidate_paths(self, source: str) -> Iterator[Path]:
        base_directory, source = self.path.parent, source.replace("\\", "/")
        if source.startswith("../"):
            yield base_directory / source[3:]  # Roboflow writes ../train/images for train/images.
        yield base_directory / str(self._settings.get("path", "")).replace("\\", "/") / source
        # The path may be from another computer, so try each suffix that still names its split.
        parts = split_path(source)
        for start in range(len(parts)):
            if find_first_split(parts[start:]) == find_first_split(parts):
                yield base_directory.joinpath(*parts[start:])


def find_config(directory: DatasetDirectory) -> YoloConfig | None:
    """Return the configuration in the top two levels, preferring the root and the name `data`.

    Raises:
        DatasetError: Several files qualify equally, or the file is invalid.
    """
    paths = [p for p in directory.list_files(*SUFFIXES) if len(directory.get_parent_names(p)) <= 1]
    paths = [p for p in paths if p.stem.lower() == "data" or b"\nnames:" in b"\n" + p.read_bytes()]
    paths = [path for path in paths if path.parent == directory.root] or paths
    paths = [path for path in paths if path.stem.lower() == "data"] or paths
    if len(paths) > 1:
        names = ", ".join(str(path.relative_to(directory.root)) for path in paths)
        raise DatasetError(f"{directory.root} has several YOLO files; name one of: {names}")
    return YoloConfig(paths[0]) if paths else None
