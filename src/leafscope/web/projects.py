"""Directories of photos that are labelled on the page, and the models taught from them."""

import re
import shutil
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from fastapi import HTTPException

from leafscope.core.errors import LeafscopeError, UsageError
from leafscope.core.files import sanitise_filename, write_atomically
from leafscope.diagnosis.api import load
from leafscope.diagnosis.model import Model
from leafscope.imaging.discovery import find_photos
from leafscope.inference.capture_set import MIN_PHOTOS
from leafscope.labelling.api import STORE_FILE, LabellingSession, label
from leafscope.labelling.store import LabelStore
from leafscope.web.uploads import migrate_uploads, prepare_upload

MAX_PROJECTS = 100
MIN_FREE_BYTES = 1_000_000_000  # disk space that uploads must leave


class LabellingProject:
    """A directory of photos. It runs one background job at a time, whose state is `progress`."""

    def __init__(self, directory: Path, accepts_uploads: bool) -> None:
        self.directory, self.accepts_uploads = directory, accepts_uploads
        self.progress: dict[str, Any] | None = None
        self.taught_model: Model | None = None
        self._error: str | None = None
        self._session: LabellingSession | None = None
        self._session_photos: list[Path] = []
        self._lock = Lock()

    def list_photos(self) -> list[Path]:
        """Return the photos that are in the directory now."""
        return list(find_photos(self.directory))

    def add_photo(self, client_name: str, content: bytes) -> None:
        """Store an upload under a safe name derived from `client_name`."""
        if not self.accepts_uploads:
            raise UsageError("this project is a --label directory; add photos to it directly")
        if shutil.disk_usage(self.directory).free < MIN_FREE_BYTES + len(content):
            raise HTTPException(507, "the disk is nearly full")
        file_name, stored_content = prepare_upload(client_name, content)
        with self._lock_if_idle():
            # An existing file is the same photo, and its labels depend on its bytes.
            if not (self.directory / file_name).exists():
                with write_atomically(self.directory / file_name) as temporary_path:
                    temporary_path.write_bytes(stored_content)

    def refresh_session(self) -> bool:
        """Start a new session if the photos have changed, and return whether one is ready."""
        is_idle = not (self.progress or self._error)
        if is_idle and (photos := self.list_photos()) != self._session_photos:
            self._session, self._session_photos = None, []
            if len(photos) >= MIN_PHOTOS:
                self._start_job(lambda: self._open_session(photos))
        return bool(self._session and not self.progress)

    def pop_error(self) -> str | None:
        """Return and clear the last job's error, so that the next request retries."""
        error, self._error = self._error, None
        return error

    @contextmanager
    def lock_session(self) -> Iterator[LabellingSession]:
        """Yield the session for exclusive use; fail with 409 if there is none, or 503 if busy."""
        with self._lock_if_idle():
            if not self._session:
                raise HTTPException(409, "the photos have not been analysed yet")
            yield self._session

    def start_teaching(self, out: Path, add_model: Callable[[Model], None], **options: Any) -> None:
        """Teach a model into `out` in the background, and pass it to `add_model`."""
        with self.lock_session() as session:
            self.taught_model = None

        def teach_model() -> None:
            add_model(model := session.teach(out, **options))
            self.taught_model = model

        self._start_job(teach_model)

    def _open_session(self, photos: list[Path]) -> None:
        session = label(self.directory, progress=self._report_progress)
        session.next(1)  # Computes the embeddings.
        self._session, self._session_photos = session, photos

    def _start_job(self, job: Callable[[], None]) -> None:
        def run_job() -> None:
            try:
                job()
            except Exception as error:  # The thread would otherwise discard it.
                self._error = str(error).replace(str(self.directory), self.directory.name)
            finally:
                self.progress = None

        with self._lock_if_idle():
            self.progress, self._error = {"title": "Starting", "done": 0, "total": 1}, None
        Thread(target=run_job, daemon=True).start()

    def _report_progress(self, items: Iterable[Any], total: int, title: str) -> Iterator[Any]:
        for done_count, item in enumerate(items, start=1):
            self.progress = self.progress and {"title": title, "done": done_count, "total": total}
            yield item

    @contextmanager
    def _lock_if_idle(self) -> Iterator[None]:
        with self._lock:
            if self.progress:
                raise HTTPException(503, "this project is busy; try again", {"retry-after": "2"})
            yield


class Workspace:
    """The directory with uploaded photos in `photos/NAME` and taught models in `models/NAME-N`.

    Args:
        directory: The workspace directory.
        user_directories: Directories elsewhere to label as projects that accept no uploads.
        warn: Receives a message for each damaged project or model; the others still work.
    """

    def __init__(
        self,
        directory: Path,
        user_directories: Iterable[Path] = (),
        warn: Callable[[str], None] = print,
    ) -> None:
        self._directory, self._warn = directory.absolute(), warn
        paths = sorted(self._directory.glob("photos/[!.]*/"))
        self.projects = {path.name: LabellingProject(path, accepts_uploads=True) for path in paths}
        for path in map(Path.resolve, user_directories):
            stem = sanitise_filename(path.name) or "photos"
            names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
            name = next(name for name in names if name not in self.projects)
            self.projects[name] = LabellingProject(path, accepts_uploads=False)
        for project in self.projects.values():
            try:
                store_path = project.directory / STORE_FILE
                store = LabelStore(store_path) if store_path.exists() else None
                if project.accepts_uploads:
                    migrate_uploads(project.directory, store, warn)
            except (LeafscopeError, OSError) as error:
                warn(f"Cannot open the project {project.directory}: {error}")

    def load_models(self, add_model: Callable[[Model], None]) -> None:
        """Pass each stored model to `add_model`, and skip those that fail."""
        for directory in sorted(self._directory.glob("models/[!.]*/")):
            try:
                add_model(load(directory))
            except Exception as error:  # The decoders of damaged files raise many types.
                self._warn(f"Skipped the model {directory}: {error}")

    def get_project(self, name: str) -> LabellingProject:
        """Return the project called `name`, or fail with 404."""
        if name not in self.projects:
            raise HTTPException(404, f"there is no project called '{name}'")
        return self.projects[name]

    def create_project(self, title: str) -> str:
        """Create a project for `title`, unless it exists, and return its name."""
        if not (name := "-".join(re.findall(r"[^\W_]+", title.casefold()))[:40]):
            raise UsageError("a project's name needs a letter or a digit")
        if name not in self.projects:
            if len(self.projects) >= MAX_PROJECTS:
                raise UsageError(f"there are {MAX_PROJECTS} projects already")
            try:
                (path := self._directory / "photos" / name).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"cannot create the project '{name}': {error.strerror}") from error
            self.projects = {**self.projects, name: LabellingProject(path, accepts_uploads=True)}
        return name

    def choose_model_directory(self, project_name: str, used_names: Container[str]) -> Path:
        """Return an unused directory, so that no loaded model is replaced."""
        paths = (self._directory / "models" / f"{project_name}-{number}" for number in count(1))
        return next(path for path in paths if not path.exists() and path.name not in used_names)
