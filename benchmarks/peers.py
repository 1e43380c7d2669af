"""Separate virtual environments for the tools that Leafscope is compared with."""

import subprocess
import venv
from pathlib import Path


def install_peer(name: str, *packages: str) -> Path:
    """Return the Python of the environment `name`, installing `packages` on first use."""
    directory = Path(__file__).parent.resolve() / ".peers" / name
    if not (directory / "ready").exists():
        venv.create(directory, with_pip=True)
        subprocess.run([directory / "bin/pip", "install", "-q", *packages], check=True)
        (directory / "ready").touch()
    return directory / "bin/python"
