"""The model directory: a versioned manifest, the files whose hashes it lists, and a model card."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints

from leafscope.core.errors import ModelError
from leafscope.core.files import hash_bytes, write_directory_atomically
from leafscope.core.outputs import reserve_artifact
from leafscope.core.types import Setting

MIGRATIONS: tuple[Callable[[dict[str, Any]], dict[str, Any]], ...] = ()
"""Manifest upgrades in order: the first converts format 1 to format 2. Append to add a format."""

FORMAT_VERSION = len(MIGRATIONS) + 1
SHIPPED_DIRECTORY = Path(__file__).parents[1] / "models"

MANIFEST_FILE = "manifest.json"
CARD_FILE = "README.md"
ENCODER_FILE = "encoder.onnx"
PRESENCE_HEAD_FILE = "gate.onnx"
DETECTOR_FILE = "finder.onnx"
CLASSIFIER_FILE = "namer.onnx"
TISSUE_HEAD_FILE = "tissue.onnx"

_COMMAND_BY_TASK = {
    "diagnose": "leafscope diagnose",
    "anomaly": "leafscope anomaly score",
    "severity": "leafscope severity measure",
    "generator": "leafscope synth generate",
}


class FrozenModel(BaseModel):
    """An immutable pydantic model that rejects infinite and NaN values."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class TrainingData(FrozenModel):
    """One data source of a training run; `leaves` is the leaf count per label."""

    name: str
    setting: Setting
    photos: int
    leaves: dict[str, int]


class Manifest(FrozenModel):
    """The manifest fields that all tasks share; `sha256` maps file names to their hashes."""

    format: int = FORMAT_VERSION
    task: str
    name: str
    sha256: dict[Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")], str] = {}

    @property
    def file_names(self) -> tuple[str, ...]:
        """The files that the model requires."""
        return tuple(self.sha256)


Spec = TypeVar("Spec", bound=Manifest)


def list_shipped_models() -> list[str]:
    """Return the names of the models that are installed with the package."""
    return sorted(path.parent.name for path in SHIPPED_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))


def is_shipped_file(sha256: str | None) -> bool:
    """Return whether the manifest of a shipped model lists a file with the hash `sha256`."""
    manifests = (_read_manifest(SHIPPED_DIRECTORY / name) for name in list_shipped_models())
    return any(sha256 in manifest["sha256"].values() for manifest in manifests)


def locate_model(model: str | Path) -> Path:
    """Return the directory of `model`, which is a shipped model's name or a directory path."""
    is_directory, shipped_names = Path(model, MANIFEST_FILE).is_file(), list_shipped_models()
    if model in shipped_names:
        if is_directory and not SHIPPED_DIRECTORY.samefile("."):
            raise ModelError(
                f"'{model}' is both a shipped model and a model directory here; write ./{model} "
                "for the directory, or rename it to use the shipped model"
            )
        return SHIPPED_DIRECTORY / model
    if not is_directory:
        raise ModelError(
            f"'{model}' is neither a shipped model ({', '.join(shipped_names)}) "
            f"nor a directory with a {MANIFEST_FILE}"
        )
    return Path(model)


def identify_model(model: str | Path) -> str | Path:
    """Return a shipped model's name or a model directory's path, as an `OutputRequest` input."""
    directory = locate_model(model)
    return directory.name if directory.parent == SHIPPED_DIRECTORY else directory


def read_task(directory: Path) -> str:
    """Return the manifest's `task`, such as `diagnose` or `anomaly`."""
    return str(_read_manifest(directory).get("task", "diagnose"))


def read_model_directory(directory: Path, spec_type: type[Spec]) -> tuple[Spec, dict[str, bytes]]:
    """Return the manifest as `spec_type`, and each file's content by name, with hashes verified."""
    task = read_task(directory)
    if task != spec_type.model_fields["task"].default and task in _COMMAND_BY_TASK:
        raise ModelError(f"{directory} is a model for `{_COMMAND_BY_TASK[task]}`")
    with _translate_read_errors(directory):
        spec = spec_type.model_validate_json(json.dumps(_read_manifest(directory)))
        files = {name: (directory / name).read_bytes() for name in spec.file_names}
    for name, content in files.items():
        if hash_bytes(content) != spec.sha256.get(name):
            raise ModelError(f"{directory / name} is damaged: its hash differs from the manifest's")
    return spec, files


def _read_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest's JSON, migrated in memory to `FORMAT_VERSION`."""
    with _translate_read_errors(directory):
        manifest: dict[str, Any] = json.loads((directory / MANIFEST_FILE).read_bytes())
        if (version := manifest["format"]) not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"{directory} has model format {version}, but this release reads formats up to "
                f"{FORMAT_VERSION}; upgrade Leafscope"
            )
        for migrate in MIGRATIONS[version - 1 :]:
            manifest = migrate(manifest)
        return manifest | {"format": FORMAT_VERSION}


@contextmanager
def _translate_read_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot read {error.filename}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{directory / MANIFEST_FILE} is not a valid manifest: {error}") from error


def reserve_model_directory(directory: Path, overwrite: bool) -> AbstractContextManager[None]:
    """Check and lock the destination of `write_model_directory` while the model is fitted."""
    return reserve_artifact(directory, partial(check_destination, overwrite=overwrite))


def check_destination(directory: Path, overwrite: bool) -> None:
    """Raise `ModelError` if writing a model to `directory` would destroy existing data."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise ModelError(f"{directory} is a file; a model needs a directory")
    existing_names = {path.name for path in directory.iterdir()} - {".DS_Store", "Thumbs.db"}
    if existing_names - list_model_files(directory):
        raise ModelError(f"{directory} holds other files than a model; choose an empty directory")
    if existing_names and not overwrite:
        raise ModelError(f"{directory} already holds a model; pass --overwrite to replace it")


def list_model_files(directory: Path) -> set[str]:
    """Return the names of the model's files in `directory`; empty if it holds no model."""
    try:
        manifest = Manifest.model_validate_json((directory / MANIFEST_FILE).read_bytes())
    except (OSError, ValueError):
        return set()
    return {MANIFEST_FILE, CARD_FILE, *manifest.file_names}


def write_model_directory(
    directory: Path, spec: Manifest, files: Mapping[str, bytes], card: str, overwrite: bool = False
) -> None:
    """Write `files`, the manifest with their hashes, and the model card, atomically."""
    hashes = {name: hash_bytes(content) for name, content in files.items()}
    manifest = spec.model_copy(update={"sha256": hashes}).model_dump_json(indent=1)
    contents = {**files, MANIFEST_FILE: f"{manifest}\n".encode(), CARD_FILE: card.encode()}
    check = partial(check_destination, overwrite=overwrite)
    with write_directory_atomically(directory, check) as temporary_directory:
        for name, content in contents.items():
            (temporary_directory / name).write_bytes(content)
