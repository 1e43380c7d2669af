"""Annotated images, heat maps and contact sheets."""
