"""Audits a data set for near-duplicates, label noise, invalid files and background bias."""
