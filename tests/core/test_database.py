"""Format versions and ordered migrations of SQLite files."""

import pytest

from leafscope.core.database import DatabaseSchema
from leafscope.core.errors import DatasetError


def create_schema(format_version, oldest_version=1):
    """Return a schema whose migrations each record the version that they produce."""
    migrations = [
        lambda database, _, version=version: database.execute(f"INSERT INTO log VALUES ({version})")
        for version in range(oldest_version + 1, format_version + 1)
    ]
    return DatabaseSchema("test store", 7, format_version, ["CREATE TABLE log (v)"], migrations)


def read_applied_versions(schema, path):
    with schema.open_database(path) as database:
        return [version for (version,) in database.execute("SELECT v FROM log")]


@pytest.mark.parametrize(("stored_version", "expected"), [(1, [2, 3]), (2, [3]), (3, [])])
def test_pending_migrations_run_once_and_in_order(tmp_path, stored_version, expected):
    assert read_applied_versions(create_schema(stored_version), tmp_path / "store") == []
    for _ in range(2):
        assert read_applied_versions(create_schema(3), tmp_path / "store") == expected


@pytest.mark.parametrize("stored_version", [1, 4])
def test_unsupported_format_is_rejected(tmp_path, stored_version):
    read_applied_versions(create_schema(stored_version), tmp_path / "store")
    with pytest.raises(DatasetError, match=f"has format {stored_version}, but"):
        read_applied_versions(create_schema(3, oldest_version=2), tmp_path / "store")
