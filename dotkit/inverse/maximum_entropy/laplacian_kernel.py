"""The graph-Laplacian smoothing kernel of the cMEM prior (Friston et al. 2008)."""

import numpy as np
from scipy import sparse

from dotkit.core.chunking import split_range

_TAYLOR_DEGREE = 7
_MIN_WEIGHT = np.exp(-8.0)
# Non-zeros in a row before thresholding: the vertices within 7 edges on a regular mesh.
_ROW_SIZE = 169


def compute_smoothing_kernel(adjacency: sparse.csr_array, sigma: float) -> sparse.csr_array:
    """Return W = exp(σ L / 2), where L is the adjacency matrix minus the degree matrix.

    The Taylor series is truncated after eight terms, and weights of e⁻⁸ or less are set to zero.
    """
    vertex_count = adjacency.shape[0]
    laplacian = adjacency - sparse.diags_array(adjacency.sum(axis=1), dtype=float)
    factors = [laplacian * (sigma / 2 / power) for power in range(_TAYLOR_DEGREE, 0, -1)]
    identity = sparse.eye_array(vertex_count, format="csr")
    blocks = []
    for rows in split_range(vertex_count, _ROW_SIZE):
        block = identity_rows = identity[rows]
        for factor in factors:  # Horner's rule
            block = identity_rows + block @ factor
        block.data[block.data <= _MIN_WEIGHT] = 0
        block.eliminate_zeros()
        blocks.append(block.copy())  # The copy releases the memory of the eliminated entries.
    return sparse.vstack(blocks, "csr")
