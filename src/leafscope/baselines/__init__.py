"""PlantDiseaseNet, and the classifiers and detectors that its paper compares it with."""
