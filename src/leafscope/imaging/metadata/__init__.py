"""Image metadata: capture time and position, GPS removal and the synthetic-image marker."""
