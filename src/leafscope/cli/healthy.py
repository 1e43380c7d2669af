"""The `--no-healthy` option, and the prompt for the healthy class."""

import sys
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from leafscope.cli import console

Result = TypeVar("Result")

NoHealthyOption = Annotated[bool, typer.Option("--no-healthy", help="Every class is a disease.")]


def run_with_healthy_prompt(fit: Callable[..., Result], **options: Any) -> Result:
    """Return `fit(**options)`. On a terminal, ask for the healthy class if none is recognised."""
    from leafscope.knowledge.healthy_classes import HealthyClassError

    try:
        return fit(**options)
    except HealthyClassError as error:
        answer = _ask_healthy_classes(error.classes) if sys.stdin.isatty() else None
        if answer is None:
            raise
    return fit(**options | {"healthy": answer, "no_healthy": not answer})


def _ask_healthy_classes(classes: list[str]) -> list[str] | None:
    """Return an empty list if no class is healthy, and None at the end of input."""
    choices = {str(index): name for index, name in enumerate(classes, start=1)}
    for key, name in (choices | {"0": "No class is healthy"}).items():
        console.stderr.print(console.sanitise_text(f"{key:>3}  {name}"))
    while True:
        try:
            reply = console.stderr.input("Which class is healthy? Type its number, or several: ")
        except EOFError:
            return None
        if (selected := reply.replace(",", " ").split()) == ["0"]:
            return []
        if selected and choices.keys() >= set(selected):
            return [choices[key] for key in selected]
