"""Connectivity, co-activation patterns and deconvolution."""
