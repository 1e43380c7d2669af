import os
from pathlib import Path

import pytest
from hypothesis import settings

from leafscope.cli.app import main

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core, and idle OpenMP and BLAS threads spin on the others.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the integration and slow tests")


def pytest_configure(config):
    if config.option.quick:
        config.option.markexpr = "not integration and not slow"


@pytest.fixture(scope="session")
def data():
    directory = SHARED_DIRECTORY / "data"
    if not (directory / "plantdoc").is_dir():
        if os.environ.get("CI") == "true" and SHARED_DIRECTORY.exists():
            pytest.fail(f"{directory} is missing")
        pytest.skip("needs the real photos in ../shared/data")
    return directory


@pytest.fixture
def run_cli(capsys):
    """Run the command line in this process; return its exit status, stdout and stderr."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def mildew_photo(data):
    """Squash powdery mildew, far from any threshold."""
    return data / "plantdoc/valid/images/valid_0206.jpg"


@pytest.fixture(scope="session")
def rust_photo(data):
    """A clear validation photo of apple rust."""
    return data / "plantdoc/valid/images/valid_0151.jpg"
