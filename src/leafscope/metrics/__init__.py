"""Evaluation metrics and their confidence intervals. They import no result type."""
