"""Can these sites' data be pooled?

Simulate a three-site MEG study, or load your own table, and estimate its variance components.
"""
