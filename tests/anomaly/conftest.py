import pytest
from anomaly.leaves import write_stack_dataset
from inference.stand_in_bundle import write_bundle

from leafscope.inference import bundle


@pytest.fixture(scope="session")
def stacks(tmp_path_factory):
    return write_stack_dataset(tmp_path_factory.mktemp("stacks"))


@pytest.fixture(scope="session")
def stand_in_directory(tmp_path_factory):
    """A fast bundle with the shipped grid. Spectral scores do not depend on the encoder."""
    write_bundle(directory := tmp_path_factory.mktemp("stand-in") / "bundle", max_cells=441)
    return directory


@pytest.fixture
def stand_in_bundle(stand_in_directory, monkeypatch):
    monkeypatch.setattr(bundle, "BUNDLE_DIRECTORY", stand_in_directory)
