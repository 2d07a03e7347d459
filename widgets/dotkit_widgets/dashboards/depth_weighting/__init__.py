"""Depth weighting.

Sensitivity is highest at the gyral crowns. Change the exponents to recover sources in the sulci.
"""
