"""Simulated retinotopy under a high-density array."""
