"""Types, errors, atomic writes, SQLite schemas and progress callbacks that every layer uses."""
