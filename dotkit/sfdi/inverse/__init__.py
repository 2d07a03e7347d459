"""Inversion of reflectance into optical properties."""
