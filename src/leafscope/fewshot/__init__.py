"""Few-shot learning: `teach` fits a model for new classes to a few photos, without PyTorch."""
