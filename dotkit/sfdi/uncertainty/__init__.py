"""Noise models, Cramér-Rao bounds and acquisition design."""
