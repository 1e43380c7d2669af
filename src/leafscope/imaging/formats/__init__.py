"""File format readers. `reader` detects the format of a source and dispatches to the others."""
