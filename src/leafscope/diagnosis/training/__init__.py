"""Training of diagnosis models: the heads, their calibration, and distillation."""
