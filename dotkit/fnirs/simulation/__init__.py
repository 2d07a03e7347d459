"""Simulated physiological noise and the example recording."""
