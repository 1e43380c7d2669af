"""Interactive labelling in the terminal: a contact sheet in a viewer, and a prompt per photo."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import typer

from leafscope.cli import console
from leafscope.core.errors import UsageError
from leafscope.core.temporary import create_temporary_directory
from leafscope.diagnosis.results import format_percent
from leafscope.imaging.drawing.contact_sheet import SheetTile, draw_contact_sheet
from leafscope.labelling.api import QUERY_BATCH_SIZE, LabellingSession, LabelProposal

TILE_WIDTH = 560
MAX_ABBREVIATION_LENGTH = 3
HELP = (
    "Type a class, or its first letters; rust|miner for a leaf with both. "
    "? skips, < undoes the last answer, and . stops. Every answer is saved at once."
)


def prompt_for_labels(session: LabellingSession, classes: Sequence[str], show: bool) -> None:
    """Prompt until the user stops. `classes` are the expected names; `show` opens each sheet."""
    console.print_lines(HELP)
    with create_temporary_directory() as directory, suppress(EOFError, KeyboardInterrupt):
        sheet_path = directory / "questions.jpg"
        while queries := session.next():
            counts, accuracy = session.tally(), session.accuracy()
            status = f"{counts.labelled} of {counts.photos} labelled"
            if accuracy is not None and counts.labelled > QUERY_BATCH_SIZE:
                status += f"; the model's accuracy on these hard cases is {accuracy:.0%}"
            _save_sheet(session, queries, status, sheet_path)
            console.print_lines("", f"{status}. The next photos are on {sheet_path}")
            if show and sys.stdin.isatty():
                typer.launch(str(sheet_path))
            _prompt_batch(session, queries, classes)
        console.print_lines("Every photo has been labelled or skipped.")


def _prompt_batch(
    session: LabellingSession, queries: list[LabelProposal], classes: Sequence[str]
) -> None:
    index = 0
    while index < len(queries):
        query, hint = queries[index], ""
        if query.sure and query.confidence:
            hint = f" (model: {'|'.join(query.model_labels)}, {format_percent(query.confidence)})"
        text = input(console.sanitise_text(f"{index + 1}. {query.photo}{hint}: ")).strip()
        if text == ".":
            raise EOFError
        if text == "<" and index > 0:
            session.undo()
            index -= 1
        elif text == "<":
            console.print_lines("That was on an earlier sheet; `--undo` reverts it.")
        else:
            try:
                names = [] if text == "?" else [name.strip() for name in text.split("|")]
                known = {*classes, *session.tally().classes}
                session.answer(query.photo, *(_resolve_label(name, known) for name in names))
                index += 1
            except UsageError as error:
                console.print_lines(str(error))


def _resolve_label(text: str, classes: set[str]) -> str:
    """Return the class that `text` names or abbreviates, or a new one that the user confirms."""
    if not text:  # Enter alone must not turn the model's proposal into a person's label unchecked.
        raise UsageError(HELP)
    matches = {name for name in classes if name.casefold() == text.casefold()}
    if not matches and len(text) <= MAX_ABBREVIATION_LENGTH and not text[-1].isdigit():
        conditions = {name: name.rpartition("/")[2].casefold() for name in classes}
        matches = {name for name in classes if conditions[name].startswith(text.casefold())}
    if len(matches) > 1 and text not in matches:
        raise UsageError(f"That could be {' or '.join(sorted(matches))}.")
    if not matches and input(console.sanitise_text(f"   A new class, {text}? y/n: "))[:1] != "y":
        raise UsageError(f"The classes are: {', '.join(sorted(classes)) or 'none yet'}.")
    return matches.pop() if len(matches) == 1 else text


def _save_sheet(
    session: LabellingSession, queries: list[LabelProposal], status: str, path: Path
) -> None:
    tiles = [
        SheetTile(session.read_preview(q.photo, TILE_WIDTH**2).pixels, f"Photo {number}", q.photo)
        for number, q in enumerate(queries, start=1)
    ]
    sheet = draw_contact_sheet(tiles, "What does the main leaf have?", status, 3, TILE_WIDTH)
    sheet.save(path, quality=92)
