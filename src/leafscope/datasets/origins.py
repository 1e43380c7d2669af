"""Records which real photos synthetic data derives from, to prevent leakage into evaluation."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from leafscope.core.errors import DatasetError, format_validation_error
from leafscope.core.files import hash_file, write_text
from leafscope.core.types import Sample

ORIGINS_FILE = "origins.json"
HASH_PREFIX_LENGTH = 16


class SyntheticOrigins(BaseModel, frozen=True):
    """The content of `ORIGINS_FILE`. `photos` holds a prefix of each real photo's SHA-256."""

    format: Literal[1] = 1
    photos: tuple[str, ...] = ()

    @classmethod
    def from_samples(cls, samples: Iterable[Sample], *inherited: "SyntheticOrigins") -> Self:
        """Combine the hashes of `samples` with those of any `inherited` origins."""
        hashes = {hash_file(sample.path)[:HASH_PREFIX_LENGTH] for sample in samples}
        return cls(photos=tuple(sorted(hashes.union(*(other.photos for other in inherited)))))

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read `ORIGINS_FILE` from `directory` or its parent; without one, `photos` is empty."""
        paths = (parent / ORIGINS_FILE for parent in (directory, *directory.resolve().parents[:1]))
        if not (path := next(filter(Path.is_file, paths), None)):
            return cls()
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise DatasetError(f"cannot read {path}: {format_validation_error(error)}") from error

    def write_file(self, directory: Path) -> None:
        """Write `ORIGINS_FILE` into `directory`."""
        write_text(directory / ORIGINS_FILE, self.model_dump_json())

    def check_no_overlap(self, samples: Iterable[Sample], path: Path, description: str) -> None:
        """Raise `DatasetError` if any of `samples` is among the origins.

        Args:
            samples: The photos that the synthetic data must not derive from.
            path: The synthetic data's directory, for the error message.
            description: Completes "photos that are ..." in the error message.
        """
        hashes = set(self.photos)
        leaked = [s for s in samples if hashes and hash_file(s.path)[:HASH_PREFIX_LENGTH] in hashes]
        if leaked:
            raise DatasetError(
                f"{path} was made from {len(leaked)} photos that are {description}, such as "
                f"{leaked[0].path}; regenerate it from only the training photos, with the same seed"
            )
