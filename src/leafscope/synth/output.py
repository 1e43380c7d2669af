"""Atomic writing of a directory of synthetic images."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from leafscope.core.errors import DatasetError
from leafscope.core.files import write_directory_atomically
from leafscope.core.outputs import reserve_artifact
from leafscope.datasets.origins import ORIGINS_FILE, SyntheticOrigins
from leafscope.imaging.metadata.provenance import SYNTHETIC_PREFIX

REPORT_FILE, LABELS_FILE, ANNOTATIONS_FILE = "report.json", "labels.csv", "annotations.json"
_REPLACEABLE = {ORIGINS_FILE, REPORT_FILE, LABELS_FILE, ANNOTATIONS_FILE, ".DS_Store", "Thumbs.db"}


@contextmanager
def write_dataset(out: Path, origins: SyntheticOrigins, overwrite: bool) -> Iterator[Path]:
    """Yield a staging directory that replaces `out`, with `origins`, if the block succeeds."""
    with write_directory_atomically(out, partial(_check_output, overwrite=overwrite)) as staging:
        yield staging
        origins.write_file(staging)


def reserve_dataset_directory(directory: Path, overwrite: bool) -> AbstractContextManager[None]:
    """Check and lock the destination of `write_dataset` while the images are generated."""
    return reserve_artifact(directory, partial(_check_output, overwrite=overwrite))


def _check_output(out: Path, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise DatasetError(f"{out} is a file; the images need a directory")
    names = {path.name for path in out.rglob("*") if not path.is_dir()}
    has_other_files = any(not name.startswith(SYNTHETIC_PREFIX) for name in names - _REPLACEABLE)
    if has_other_files or (names and not (out / ORIGINS_FILE).is_file()):
        raise DatasetError(f"{out} holds other files than synthetic images; choose a new directory")
    if names and not overwrite:
        raise DatasetError(f"{out} already holds images; pass --overwrite to replace them")
