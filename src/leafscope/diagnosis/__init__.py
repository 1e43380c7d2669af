"""Disease diagnosis: the model, its predictors, the photo-level decision rules and the results."""
