"""Shared output helpers: templates, charts and CSV files. They import no result type."""
