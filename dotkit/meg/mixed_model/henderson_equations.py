"""Cholesky factorisation of Henderson's mixed-model equations, for REML and Gibbs sampling."""

from typing import NamedTuple

import numpy as np

from dotkit.core.kernels import compiled_fastmath
from dotkit.meg.mixed_model.design import NONE, Cells


class Workspace(NamedTuple):
    weights: np.ndarray  # The precision of each cell's mean.
    precisions: np.ndarray  # Of each level of the absorbed effect.
    lower: np.ndarray  # The Cholesky factor of the dense system.
    solved: np.ndarray  # Its inverse, applied to the right-hand side.
    cross: np.ndarray
    touched: np.ndarray
    is_touched: np.ndarray


def allocate_workspace(cells: Cells) -> Workspace:
    """Allocate the temporary arrays of `factorise_equations`."""
    size = len(cells.effect_of)
    return Workspace(
        np.empty(len(cells.counts)),
        np.ones(len(cells.starts) - 1),
        np.empty((size, size)),
        np.empty(size),
        np.zeros(size),
        np.empty(size, np.int64),
        np.zeros(size, np.bool_),
    )


@compiled_fastmath
def factorise_equations(cells: Cells, variances: np.ndarray, work: Workspace) -> float:
    """Fill the workspace, and return the weighted residual sum of squares of the cell means."""
    counts, means, starts, columns = cells.counts, cells.means, cells.starts, cells.columns
    weights, precisions, lower, solved, cross, touched, is_touched = work
    size, cell_variance = (
        len(solved),
        variances[cells.cell_effect] if cells.cell_effect != NONE else 0.0,
    )
    for i in range(size):
        solved[i] = 0.0
        for j in range(i):
            lower[i, j] = 0.0
        lower[i, i] = 1 / variances[cells.effect_of[i]] if cells.effect_of[i] != NONE else 0.0
    squares = 0.0
    for level in range(len(precisions)):
        total, weighted_sum, touched_count = 0.0, 0.0, 0
        for cell in range(starts[level], starts[level + 1]):
            weights[cell] = weight = counts[cell] / (cell_variance * counts[cell] + variances[-1])
            total += weight
            weighted_sum += weight * means[cell]
            squares += weight * means[cell] ** 2
            for a in range(columns.shape[1]):
                i = columns[cell, a]
                if i == NONE:
                    continue
                if not is_touched[i]:
                    touched[touched_count], is_touched[i] = i, True
                    touched_count += 1
                loaded = weight * cells.loadings[cell, a]
                cross[i] += loaded
                solved[i] += loaded * means[cell]
                for b in range(a + 1):
                    if columns[cell, b] != NONE:
                        lower[i, columns[cell, b]] += loaded * cells.loadings[cell, b]
        if cells.absorbed_effect != NONE:
            precisions[level] = total + 1 / variances[cells.absorbed_effect]
            squares -= weighted_sum**2 / precisions[level]
            for a in range(touched_count):
                i = touched[a]
                multiplier = cross[i] / precisions[level]
                solved[i] -= multiplier * weighted_sum
                for b in range(a + 1):
                    lower[max(i, touched[b]), min(i, touched[b])] -= multiplier * cross[touched[b]]
        for a in range(touched_count):
            cross[touched[a]], is_touched[touched[a]] = 0.0, False
    for i in range(size):
        for j in range(i + 1):
            remainder = lower[i, j]
            for k in range(j):
                remainder -= lower[i, k] * lower[j, k]
            lower[i, j] = remainder / lower[j, j] if j < i else np.sqrt(remainder)
        for k in range(i):
            solved[i] -= lower[i, k] * solved[k]
        solved[i] /= lower[i, i]
        squares -= solved[i] ** 2
    return squares
