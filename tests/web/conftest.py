import subprocess
import sys
from contextlib import ExitStack

import pytest


@pytest.fixture
def start_server(tmp_path):
    """Yield a function that starts a server process on loopback, and returns its URL."""
    with ExitStack() as stack:

        def start_process(*options):
            command = [sys.executable, "-m", "leafscope", "serve", "--port", "0", *options]
            command += ["--workspace", tmp_path / "workspace"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(server.kill)
            return next(line for line in server.stdout if b"http://" in line).decode().strip()

        yield start_process
