"""The command line entry point."""

import sys
from typing import Annotated

import typer

from leafscope.cli import anomaly, console, severity, synth
from leafscope.cli.audit import audit_dataset
from leafscope.cli.bands import inspect_bands
from leafscope.cli.cluster import cluster_photos
from leafscope.cli.diagnose import diagnose_photos
from leafscope.cli.evaluate import run_evaluation
from leafscope.cli.export import export_model
from leafscope.cli.label import label_photos
from leafscope.cli.labels import list_labels
from leafscope.cli.serve import run_server
from leafscope.cli.study import run_study
from leafscope.cli.survey import run_survey
from leafscope.cli.teach import teach_model
from leafscope.cli.train import train_model
from leafscope.core.errors import LeafscopeError
from leafscope.core.temporary import clean_up_on_sigterm

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("serve")(run_server)
app.command("diagnose")(diagnose_photos)
app.command("survey")(run_survey)
app.command("labels")(list_labels)
app.command("teach")(teach_model)
app.command("label")(label_photos)
app.command("evaluate")(run_evaluation)
app.command("train")(train_model)
app.command("export")(export_model)
app.command("study")(run_study)
app.command("cluster")(cluster_photos)
app.command("audit")(audit_dataset)
app.command("bands")(inspect_bands)
app.add_typer(anomaly.app, name="anomaly")
app.add_typer(severity.app, name="severity")
app.add_typer(synth.app, name="synth")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("leafscope"))
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find plant disease in photos, leaf by leaf."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. A usage or input error is printed, and exits with status 2."""
    try:
        with clean_up_on_sigterm():
            app(arguments, prog_name="leafscope")
    except (LeafscopeError, OSError) as error:
        console.stderr.print(f"Error: {console.sanitise_text(str(error))}", style="red")
        sys.exit(2)
