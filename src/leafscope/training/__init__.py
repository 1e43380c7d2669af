"""Training code that is shared between features: trainer, data sources, augmentation, export."""
