"""Optimisation of optode positions for a target region."""
