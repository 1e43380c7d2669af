"""Active learning: labels a directory of photos with as few annotations as possible."""
