"""The output guard, through which every command writes.

A guard checks its destination before the work starts, locks it, and checks it again when the
files move into it. There are two kinds of output:

- Results (tables, reports, images) are replaced by the same command on the same inputs, as long
  as nobody has edited them: `guard_directory` and `guard_file`.
- Artifacts (models, exports, data sets) are replaced only on request: `reserve_artifact` and
  `guard_artifact_file`.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, filterfalse, takewhile
from pathlib import Path

from leafscope.core.errors import OutputError
from leafscope.core.files import build_output_name, hash_file, write_atomically
from leafscope.core.ledger import InputDigest, InputSet, LedgerEntry, OutputLedger, digest_input
from leafscope.core.temporary import create_temporary_directory

BACKUP_DIRECTORY = "previous-results"


@dataclass(frozen=True)
class OutputRequest:
    """The run that is about to write results.

    Attributes:
        command: The command's name, such as `severity measure`.
        inputs: What all its results depend on. A `Path` is a file or directory; a string is
            compared as it is.
        sources: The images that it analyses.
        overwrite: Replace any existing file, except an input.
        failed_sources: Filled during the run. They have no result to lose, so a later run may
            leave them out.
    """

    command: str
    inputs: Sequence[str | Path] = ()
    sources: Sequence[str] = ()
    overwrite: bool = False
    failed_sources: set[str] = field(default_factory=set)


class OutputDirectory:
    """A guarded directory. Write into `staging`; `publish_files` moves the files into `path`."""

    def __init__(
        self, path: Path, staging: Path, ledger: OutputLedger, request: OutputRequest, backup: bool
    ) -> None:
        self.path, self.staging, self._resolved_path = path, staging, path.resolve()
        self._ledger, self._request, self._backup = ledger, request, backup

    def check_files(self, names: Iterable[str], source: str | None = None) -> None:
        """Raise `OutputError` unless these files, of one source or of the run, may be written."""
        if existing_names := [name for name in names if os.path.lexists(self.path / name)]:
            input_set = InputSet(self._digest_inputs(self._list_inputs(source)))
            for name in existing_names:
                self._check_file(name, input_set)

    def check_source_files(self, suffixes: Sequence[str]) -> None:
        """Check the file `build_output_name(source, suffix)` for every source and suffix."""
        for source in self._request.sources:
            stem = build_output_name(Path(source), "")
            self.check_files((stem + suffix for suffix in suffixes), source)

    def remove_files(self, names: Iterable[str]) -> None:
        """Remove outdated results, except files that this command did not write or were edited."""
        input_set = InputSet(self._digest_inputs(self._list_inputs(None)))
        for name in names:
            is_recorded = (self.path / name).is_file() and self._ledger.find_entries(name)
            if is_recorded and not self._find_conflict(name, input_set):
                (self.path / name).unlink()

    def publish_files(self, source: str | None = None, is_derived_image: bool = False) -> None:
        """Move the staged files into the directory.

        Args:
            source: The one image that they come from; by default they come from the whole run.
            is_derived_image: They can be read as input, so record where their source is.
        """
        if not (staged_paths := sorted(self.staging.iterdir())):
            return
        failed = set(map(Path, self._request.failed_sources if source is None else ()))
        digests = self._digest_inputs(i for i in self._list_inputs(source) if i not in failed)
        input_set = InputSet(digests + self._digest_inputs(failed))
        origin = Path(source) if source and is_derived_image else None
        for staged_path in staged_paths:
            name = staged_path.name
            entry = LedgerEntry(hash_file(staged_path), self._request.command, digests)
            self._check_file(name, input_set)
            if self._backup:
                self._back_up_unrecorded(name, entry.sha256)
            self._ledger.add_entry(name, entry, origin)
            with self._ledger.supersede_entries(name, entry.sha256):
                # Another command may have written this name since the check above.
                self._check_file(name, input_set)
                os.replace(staged_path, self.path / name)

    def _list_inputs(self, source: str | None) -> list[str | Path]:
        sources = self._request.sources if source is None else [source]
        return [*self._request.inputs, *map(Path, sources)]

    def _digest_inputs(self, inputs: Iterable[str | Path]) -> list[InputDigest]:
        return [digest_input(identifier, self._resolved_path) for identifier in inputs]

    def _check_file(self, name: str, input_set: InputSet) -> None:
        path = self.path / name
        if not os.path.lexists(path):
            return
        if not path.is_file():
            raise OutputError(f"cannot write {path}: it exists and is not a regular file")
        if input_set.contains_path(path):
            raise OutputError(f"cannot write {path}: it is an input of this run")
        # An empty file, as `mktemp` creates, holds nothing to lose.
        if self._request.overwrite or not path.stat().st_size:
            return
        if cause := self._find_conflict(name, input_set):
            remedy = "choose another destination, or pass --overwrite to replace it"
            raise OutputError(f"{path} {cause}; {remedy}")

    def _find_conflict(self, name: str, input_set: InputSet) -> str | None:
        if not (entries := self._ledger.find_entries(name)):
            return None if self._backup else "exists, and Leafscope has no record of writing it"
        sha256 = hash_file(self.path / name)
        if not (entry := next((entry for entry in entries if entry.sha256 == sha256), None)):
            return f"was edited after `leafscope {entries[0].command}` wrote it"
        if entry.command != self._request.command:
            return f"was written by another command, `leafscope {entry.command}`"
        if missing_count := input_set.count_missing(entry.inputs):
            detail = f"lacks {missing_count} of the {len(entry.inputs)} that it was written from"
            return f"holds results for other inputs (this run {detail})"
        return None

    def _back_up_unrecorded(self, name: str, new_sha256: str) -> None:
        path = self.path / name
        if path.exists() and not self._ledger.find_entries(name) and hash_file(path) != new_sha256:
            suffixes = (f"-{index}" if index > 1 else "" for index in count(1))
            candidates = (self.path / f"{BACKUP_DIRECTORY}{suffix}" / name for suffix in suffixes)
            backup_path = next(filterfalse(os.path.lexists, candidates))
            backup_path.parent.mkdir(exist_ok=True)
            path.rename(backup_path)


@contextmanager
def guard_directory(
    path: Path, request: OutputRequest, names: Sequence[str] = (), backup: bool = False
) -> Iterator[OutputDirectory]:
    """Guard a directory of results, and publish what is still staged when the block succeeds.

    Args:
        path: The directory; it is created if needed.
        request: The run.
        names: The files that describe the whole run. With any, the directory is locked until
            the block ends. Without, it is locked for each write, so that runs over different
            images can share it.
        backup: Move a file that the ledger lacks into `BACKUP_DIRECTORY` instead of refusing.
            For a resumable job's own directory, whose ledger may be missing.
    """
    with _open_directory(path, path, os.curdir if names else None, request, backup) as output:
        output.check_files(names)
        yield output


@contextmanager
def guard_file(path: Path, request: OutputRequest) -> Iterator[Path]:
    """Guard one file of results. Yield the path to write, which replaces `path` on success."""
    with _report_os_errors(path):
        is_stream = path.exists() and not (path.is_file() or path.is_dir())
    if is_stream:  # a pipe or a device, which must be written to and not replaced
        yield path
        return
    target = path.resolve() if path.is_symlink() else path
    with _open_directory(target.parent, path, target.name, request, False) as output:
        output.check_files([target.name])
        yield output.staging / target.name


@contextmanager
def reserve_artifact(path: Path, check: Callable[[Path], None]) -> Iterator[None]:
    """Lock the destination of a file or directory that is replaced as a whole.

    Args:
        path: The destination.
        check: Raises if replacing what is at the path would lose something.
    """
    with _report_os_errors(path):
        check(path)
        target = path.resolve()
    if os.path.ismount(target):
        raise OutputError(f"cannot write {path}: it is a mount point; name a directory inside it")
    with _lock_destination(target.parent, path, target.name):
        yield


@contextmanager
def guard_artifact_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield the path to write, which on success becomes `path`: a new file, unless `overwrite`."""

    def check_path(destination: Path) -> None:
        if destination.is_dir():
            raise OutputError(f"cannot write {destination}: it is a directory")
        if destination.exists() and not overwrite:
            raise OutputError(f"{destination} exists; pass --overwrite to replace it")

    with reserve_artifact(path, check_path), write_atomically(path) as temporary_path:
        yield temporary_path
        check_path(path)


@contextmanager
def _open_directory(
    directory: Path, destination: Path, lock_name: str | None, request: OutputRequest, backup: bool
) -> Iterator[OutputDirectory]:
    with _lock_destination(directory, destination, lock_name) as staging, ExitStack() as resources:
        ledger = OutputLedger(directory, resources)
        output = OutputDirectory(directory, staging, ledger, request, backup)
        yield output
        output.publish_files()


@contextmanager
def _lock_destination(directory: Path, destination: Path, lock_name: str | None) -> Iterator[Path]:
    """Yield a staging directory inside `directory`; `destination` is for error messages."""
    with ExitStack() as resources:
        with _report_os_errors(destination):
            ancestors = [directory.absolute(), *directory.absolute().parents]
            missing = list(takewhile(lambda path: not path.exists(), ancestors))
            if not (ancestor := ancestors[len(missing)]).is_dir():
                raise OutputError(f"cannot write {destination}: {ancestor} is not a directory")
            resources.callback(_remove_empty_directories, missing)
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()  # The lock retries some write errors.
            try:
                staging = resources.enter_context(create_temporary_directory(directory, lock_name))
            except TimeoutError:
                raise OutputError(
                    f"{destination} is locked by another Leafscope command that is writing to it; "
                    "wait for that to end, or choose another destination"
                ) from None
        yield staging


def _remove_empty_directories(directories: Sequence[Path]) -> None:
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()


@contextmanager
def _report_os_errors(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {destination}: {error.strerror or error}") from error
