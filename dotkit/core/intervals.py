"""Closed intervals of time."""

import numpy as np

Interval = tuple[float, float]

# Sample times have rounding errors, and intervals include both ends.
TIME_TOLERANCE_S = 1e-6


def is_within(times: np.ndarray, interval: Interval) -> np.ndarray:
    """Return True for the times that lie in the closed interval."""
    return (times >= interval[0] - TIME_TOLERANCE_S) & (times <= interval[1] + TIME_TOLERANCE_S)
