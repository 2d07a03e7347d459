"""Kernels that turn photons' tallies into fields."""

import numpy as np

from dotkit.core.kernels import compiled_fastmath


@compiled_fastmath
def flush_path_tally(
    labels: np.ndarray,
    paths: np.ndarray,
    scale: float,
    step: int,
    fluence: np.ndarray,
    current: np.ndarray,
    by_label: np.ndarray,
) -> None:
    """Convert path tallies to unpadded fluence and current, sum them by label, and zero them."""
    flat, blocks = labels.ravel(), (np.arange(max(fluence.shape)) // step).astype(np.uintp)
    for i in range(fluence.shape[0]):
        for j in range(fluence.shape[1]):
            row = ((i + 1) * labels.shape[1] + j + 1) * labels.shape[2] + 1
            for k in range(fluence.shape[2]):
                cell = np.uintp(row + k)
                if flat[cell] and paths[cell, 0] > 0:
                    fluence[i, j, k] = scale * paths[cell, 0]
                    by_label[flat[cell]] += paths[cell, 0]
                    paths[cell, 0] = 0
                    for axis in range(len(current)):
                        current[axis, blocks[i], blocks[j], blocks[k]] += (
                            scale * paths[cell, 1 + axis]
                        )
                        paths[cell, 1 + axis] = 0


@compiled_fastmath
def accumulate_fluence(
    fluence: np.ndarray,
    labels: np.ndarray,
    factors: np.ndarray,
    step: int,
    total: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the fluence times its label's factor to ``total``, and to its block of ``sums``."""
    blocks = (np.arange(max(fluence.shape)) // step).astype(np.uintp)
    for i in range(fluence.shape[0]):
        for j in range(fluence.shape[1]):
            for k in range(fluence.shape[2]):
                if fluence[i, j, k]:
                    ratio = fluence[i, j, k] * factors[labels[i, j, k]]
                    total[i, j, k] += ratio
                    sums[blocks[i], blocks[j], blocks[k]] += ratio
