"""Radiometric correction, band registration and calibration to reflectance."""
