"""One predictor for each kind of diagnosis model, behind the interface in `base`."""
