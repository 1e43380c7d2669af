"""Temporary directories that are cleaned up even after their process is killed.

Each has a lock file beside it. The operating system releases the lock when its process dies,
which distinguishes an abandoned directory from one in use.
"""

import hashlib
import os
import shutil
import signal
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_PREFIX = ".leafscope-tmp-"
_LOCK_SUFFIX = ".lock"
_LOCK_TIMEOUT = 0.5  # seconds; another process's cleanup holds a lock for an instant

_owner_pids: dict[Path, int] = {}


@contextmanager
def create_temporary_directory(
    parent: Path | None = None, lock_name: str | None = None, clean_parent: bool = True
) -> Iterator[Path]:
    """Yield an empty, hidden directory, and delete it afterwards.

    Args:
        parent: Where to create it; by default the system's temporary directory.
        lock_name: Only one directory of this name can exist in `parent` at a time.
        clean_parent: First delete the abandoned temporary directories in `parent`.

    Raises:
        TimeoutError: `lock_name` is in use.
    """
    mode = 0o777 if parent else 0o700  # Other users can list the system's directory.
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    parent.mkdir(parents=True, exist_ok=True)
    if clean_parent:
        remove_abandoned_directories(parent)
    key = hashlib.sha256(os.fsencode(lock_name or uuid.uuid4().hex)).hexdigest()[:16]
    directory = parent / f"{TEMPORARY_PREFIX}{key}"
    with _lock_directory(directory, _LOCK_TIMEOUT):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(mode)
        yield directory


def remove_abandoned_directories(parent: Path) -> None:
    """Delete the temporary directories in `parent` whose process has died."""
    for lock_path in list(parent.glob(f"{TEMPORARY_PREFIX}*{_LOCK_SUFFIX}")):
        # A directory in use raises TimeoutError, and another user's PermissionError.
        with suppress(OSError), _lock_directory(lock_path.with_suffix(""), timeout=0):
            pass


@contextmanager
def clean_up_on_sigterm() -> Iterator[None]:
    """Delete this process's temporary directories before SIGTERM ends it."""

    def handle_signal(signal_number: int, _: object) -> None:
        for directory, pid in list(_owner_pids.items()):
            if pid == os.getpid():  # A forked worker inherits the handler.
                _remove_directory(directory)
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    previous_handler = signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def _lock_directory(directory: Path, timeout: float) -> Iterator[None]:
    from filelock import FileLock  # imported lazily: it adds 20 ms to start-up

    with FileLock(directory.with_suffix(_LOCK_SUFFIX), timeout=timeout):
        _owner_pids[directory] = os.getpid()
        try:
            yield
        finally:
            del _owner_pids[directory]
            _remove_directory(directory)


def _remove_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):  # Windows deletes the lock file on release.
        directory.with_suffix(_LOCK_SUFFIX).unlink()
