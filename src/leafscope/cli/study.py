"""`leafscope study`."""

from pathlib import Path
from typing import Annotated

import typer

from leafscope.cli import console
from leafscope.cli.options import (
    CacheOption,
    DevicesOption,
    OverwriteResultsOption,
    get_set_arguments,
)
from leafscope.core.extras import require_training_extra


def run_study(
    context: typer.Context,
    config: Annotated[Path, typer.Argument(help="A YAML file that lists the experiments.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="For the records and the report.")],
    cache: CacheOption = None,
    devices: DevicesOption = None,
    overwrite: OverwriteResultsOption = False,
) -> None:
    """Run lab-to-field and detector experiments. Run it again to resume."""
    require_training_extra("a study")
    from leafscope.studies.api import study
    from leafscope.studies.report import HTML_FILE

    result = study(
        **get_set_arguments(context), progress=console.log_progress, log=console.log_message
    )
    console.print_lines(*result.format_markdown().splitlines(), f"The report is {out / HTML_FILE}")
