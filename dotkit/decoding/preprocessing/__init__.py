"""The HD-DOT pipeline from raw intensities to frames, and its causal form."""
