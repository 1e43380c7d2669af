"""`leafscope serve`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from leafscope.cli import console


def run_server(
    host: Annotated[
        str, typer.Option(help="0.0.0.0 admits a phone on your network, with a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|DIR", help="Repeat it for several.", show_default="field"),
    ] = None,
    label: Annotated[
        list[Path] | None,
        typer.Option(exists=True, file_okay=False, help="A directory of photos to label."),
    ] = None,
    workspace: Annotated[
        Path | None,
        typer.Option(
            envvar="LEAFSCOPE_WORKSPACE",
            help="For the photos and models of the labelling screen.",
            show_default="the user's data directory",
        ),
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="LEAFSCOPE_TOKEN", help="Replaces the random token.")
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(help="The address to print, behind Docker or a proxy.")
    ] = None,
    upload_mb: Annotated[int, typer.Option(min=1, max=200, help="The upload size limit.")] = 50,
    show: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Serve the page and the HTTP API."""
    import platformdirs
    import segno
    import uvicorn

    from leafscope.diagnosis.api import load
    from leafscope.web.app import create_app
    from leafscope.web.middleware import RequestLimits
    from leafscope.web.projects import Workspace
    from leafscope.web.server import ServerSocket

    server_socket = ServerSocket.from_address(host, port, token, is_proxied=bool(public_url))
    directory = workspace or platformdirs.user_data_path("leafscope", appauthor=False)
    models = [load(name) for name in model or ["field"]]
    projects = Workspace(directory, label or (), warn=console.log_message)
    app = create_app(
        models, projects, server_socket.token, RequestLimits(upload_bytes=upload_mb * 10**6)
    )
    urls = server_socket.list_urls(public_url)
    console.print_lines("Leafscope is at", *urls)
    if server_socket.token:
        segno.make(urls[0]).terminal(compact=True)
        console.print_lines("Whoever has this link can use it. The connection is not encrypted.")
    else:
        console.print_lines("For a phone on the same network, add --host 0.0.0.0.")
    console.print_lines(f"Photos to label and taught models are kept in {directory}. Ctrl+C stops.")
    sys.stdout.flush()
    if show and sys.stdout.isatty():
        typer.launch(urls[-1])
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([server_socket.socket])
