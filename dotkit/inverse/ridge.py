"""Depth-weighted ridge regression (weighted minimum norm) and the L-curve criterion.

The minimum-norm estimate, Tikhonov regularisation and cMEM share these functions.
"""

import numpy as np

WEIGHT_FLOOR = 1e-5
# Regularisation multipliers of Cai et al. (2022): 0.1 to 1, 1 to 96 and 100 to 1000.
_ORIGINAL_GRID = np.r_[np.arange(1, 11) / 10, np.arange(1, 100, 5), np.arange(100, 1001, 100)]
# Singular values of the data below this fraction of the largest do not affect the L-curve.
_MIN_RELATIVE_SINGULAR_VALUE = 1e-5


def compute_column_energy(matrix: np.ndarray) -> np.ndarray:
    """Return the squared norm of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)


def compute_depth_weights(energy: np.ndarray, exponent: float, floor: float = 0.0) -> np.ndarray:
    """Return the prior variances ``(energy + floor * energy.max()) ** -exponent``.

    A column with zero energy has zero weight. Without ``floor``, the weight is unbounded as the
    energy approaches zero.
    """
    return np.where(energy > 0, np.maximum(energy + floor * energy.max(), 1e-300) ** -exponent, 0)


def compute_original_candidates(
    energy: np.ndarray, weighted_energy: np.ndarray, omega: float
) -> np.ndarray:
    """Return the candidate regularisation values of the L-curve of Cai et al. (2022)."""
    return _ORIGINAL_GRID * energy.sum() / (weighted_energy**omega).sum()


class RidgeSolver:
    """Solver of x = S Aᵀ (A S Aᵀ + ρ I)⁻¹ y for any ρ, from one eigendecomposition.

    Parameters
    ----------
    matrix
        A, with shape (channel, vertex).
    variance
        The diagonal of the prior covariance S.
    """

    def __init__(self, matrix: np.ndarray, variance: np.ndarray) -> None:
        self.prior_std = np.sqrt(variance)
        self.weighted_matrix = matrix * self.prior_std
        eigenvalues, self.basis = np.linalg.eigh(self.weighted_matrix @ self.weighted_matrix.T)
        self.eigenvalues = np.maximum(eigenvalues, 0)

    def solve(self, data: np.ndarray, regularisation: float) -> np.ndarray:
        """Return the image, with shape (vertex, time)."""
        dual = self.basis @ ((self.basis.T @ data) / (self.eigenvalues + regularisation)[:, None])
        image = self.weighted_matrix.T @ dual
        image *= self.prior_std[:, None]
        return image

    def compute_l_curve(
        self, data: np.ndarray, candidates: np.ndarray, residual_scales: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the spectral norms of the residual and of the weighted image for each candidate.

        ``residual_scales`` multiplies each channel's residual, to undo a whitening.
        """
        vectors, singular_values = compute_left_svd(data)
        is_retained = singular_values >= _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
        rotated = self.basis.T @ (vectors[:, is_retained] * singular_values[is_retained])
        residuals = dual = rotated / (self.eigenvalues + candidates[:, None])[:, :, None]
        if residual_scales is not None:
            residuals = (residual_scales[:, None] * self.basis) @ dual
        solutions = dual * np.sqrt(self.eigenvalues)[:, None]
        return candidates * _compute_spectral_norms(residuals), _compute_spectral_norms(solutions)


def find_l_curve_corner(residual_norms: np.ndarray, solution_norms: np.ndarray) -> int:
    """Return the index that minimises the sum of the two norms, each divided by its maximum."""
    if not (residual_norms.any() and solution_norms.any()):
        return len(residual_norms) - 1
    costs = residual_norms / residual_norms.max() + solution_norms / solution_norms.max()
    return int(np.argmin(costs))


def compute_left_svd(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return left singular vectors and descending singular values, via the smaller Gram matrix."""
    is_wide = data.shape[0] <= data.shape[1]
    eigenvalues, vectors = np.linalg.eigh(data @ data.T if is_wide else data.T @ data)
    singular_values, vectors = np.sqrt(np.maximum(eigenvalues[::-1], 0)), vectors[:, ::-1]
    if not is_wide:
        vectors = data @ vectors / np.where(singular_values > 0, singular_values, np.inf)
    return vectors, singular_values


def _compute_spectral_norms(matrices: np.ndarray) -> np.ndarray:
    return np.sqrt(np.linalg.eigvalsh(matrices.mT @ matrices)[:, -1])
