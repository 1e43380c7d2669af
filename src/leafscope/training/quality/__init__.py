"""The photo quality network, which detects colour casts, bad exposure and blur."""
