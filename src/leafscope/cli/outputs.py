"""The `--csv` and `--out` destinations of the commands that analyse images one by one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from leafscope.core.errors import OutputError
from leafscope.core.outputs import OutputDirectory, OutputRequest, guard_directory, guard_file
from leafscope.imaging.discovery import is_photo_name
from leafscope.imaging.formats.captures import list_capture_files
from leafscope.imaging.formats.pages import parse_page_name
from leafscope.imaging.sources import get_source_name
from leafscope.imaging.types import ImageSource


def create_request(
    command: str, inputs: Sequence[str | Path], photos: Iterable[ImageSource], overwrite: bool
) -> OutputRequest:
    """Create the request for a run over `photos`.

    Missing files do not count as sources, so that the guard protects their earlier results.
    """
    names = map(get_source_name, photos)
    sources = [name for name in names if os.path.exists(parse_page_name(name)[0])]
    return OutputRequest(command, inputs, sources, overwrite)


@contextmanager
def guard_results(
    request: OutputRequest,
    csv_path: Path | None,
    output_directory: Path | None,
    suffixes: Sequence[str] = (),
    names: Sequence[str] = (),
) -> Iterator[tuple[Path | None, OutputDirectory | None]]:
    """Yield the path to write the CSV to and the guarded directory, each None if not requested.

    Args:
        request: The run.
        csv_path: The value of `--csv`.
        output_directory: The value of `--out`.
        suffixes: The endings of the files that each source gets in `output_directory`.
        names: The files that the whole run writes there.
    """
    with ExitStack() as guards:
        staged_csv = output = None
        if csv_path:
            _check_csv_path(csv_path, [output_directory / n for n in names if output_directory])
            staged_csv = guards.enter_context(guard_file(csv_path, request))
        if output_directory:
            output = guards.enter_context(guard_directory(output_directory, request, names))
            output.check_source_files(suffixes)
        yield staged_csv, output


def _check_csv_path(path: Path, other_outputs: Sequence[Path]) -> None:
    """Reject a `--csv` path that names a photo or another output, even with `--overwrite`."""
    if is_photo_name(path.name) or list_capture_files(path)[1:]:
        raise OutputError(f"--csv names the file to write, and {path} is a photo's name")
    if path.resolve() in [other.resolve() for other in other_outputs]:
        raise OutputError(f"--out writes {path} too; give --csv another name")
