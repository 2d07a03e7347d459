"""Multivariate source prelocalisation (MSP), which ranks the vertices for cMEM."""

import numpy as np

from dotkit.inverse.ridge import compute_column_energy, compute_left_svd

_RETAINED_FRACTION = 0.95


def compute_msp_scores(matrix: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Return how well each vertex alone explains the data, from 0 to 1, shaped (vertex, time).

    Parameters
    ----------
    matrix
        Sensitivity, shaped (channel, vertex).
    data
        Changes from the baseline, shaped (channel, time).
    """
    column_norms = np.sqrt(compute_column_energy(matrix))
    unit_columns = matrix / np.where(column_norms > 0, column_norms, np.inf)
    basis, basis_singular_values = compute_left_svd(unit_columns)
    components, singular_values = compute_left_svd(data)
    rank = _count_retained(singular_values**2)
    components, singular_values = components[:, :rank], singular_values[:rank, None]
    time_courses = np.abs(components.T @ data) / np.maximum(singular_values, 1e-300)
    loadings = basis.T @ components
    for loading in loadings.T:
        order = np.argsort(-(loading**2), kind="stable")
        loading[order[_count_retained(basis_singular_values[order]) :]] = 0
        loading /= np.linalg.norm(loading) or 1
    cosines = unit_columns.T @ (basis @ loadings)
    scores = (cosines**2).astype(np.float32) @ time_courses.astype(np.float32)
    scores /= scores.max() or 1
    return scores


def _count_retained(values: np.ndarray) -> int:
    """Return the length of the shortest prefix that sums to `_RETAINED_FRACTION` of the total."""
    cumulative_sum = np.cumsum(values)
    return int(np.searchsorted(cumulative_sum, _RETAINED_FRACTION * cumulative_sum[-1])) + 1
