"""Terminal output. Results go to standard output; progress and messages to standard error."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from leafscope.core.progress import Item

_BROKEN_PIPE_STATUS = 141  # the status that a shell reports after SIGPIPE


class _PipeSafeConsole(Console):
    """Continues after its reader closes the pipe, as with `| head`, so that files are written."""

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        self.quiet = True


stdout = _PipeSafeConsole(markup=False, highlight=False, emoji=False)
stderr = _PipeSafeConsole(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def print_json(record: object, writes_files: bool = True) -> None:
    """Print one JSON line. A closed pipe ends the command unless it `writes_files` as well."""
    try:
        print(json.dumps(record), flush=True)
    except BrokenPipeError:
        stdout.on_broken_pipe()
        if not writes_files:
            raise typer.Exit(_BROKEN_PIPE_STATUS) from None


def sanitise_text(text: str) -> str:
    """Replace the control characters in `text`, which a terminal would interpret."""
    return "".join(character if character.isprintable() else "?" for character in text)


def log_message(text: str) -> None:
    """Print a message to standard error."""
    stderr.print(sanitise_text(text), style="dim")


def print_lines(*lines: str) -> None:
    """Print result lines to standard output."""
    for line in lines:
        stdout.print(sanitise_text(line), soft_wrap=True)


def report_failures(failures: Sequence[str]) -> None:
    """Print the inputs that failed, and exit with status 1 if there are any."""
    for failure in failures:
        stderr.print(sanitise_text(failure), style="magenta")
    if failures:
        raise typer.Exit(1)


def track_progress(items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
    """Yield `items` with a progress bar, if standard error is a terminal."""
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=stderr,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not stderr.is_terminal or total < 2,
    ) as progress:
        yield from progress.track(items, total, description=title)


def log_progress(items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
    """Like `track_progress`, and log the completion, so that a log file shows it too."""
    yield from track_progress(items, total, title)
    log_message(f"{title}: done")
