"""The parcel-wise Bernoulli-Gaussian prior of cMEM, and its posterior mean."""

import numpy as np
from scipy import sparse

from dotkit.inverse.maximum_entropy.dual_solver import DualSolution
from dotkit.inverse.maximum_entropy.parcellation import UNASSIGNED

# A parcel whose median MSP score exceeds this is active with a prior probability of 1.
_CERTAINTY_THRESHOLD = 0.8


class ParcelPrior:
    """Independent parcels, each either zero or Gaussian with covariance η Wₖᵀ Dₖ Wₖ.

    Parameters
    ----------
    labels
        Parcel label of each vertex, or `UNASSIGNED`.
    kernel
        Smoothing kernel W of the field of view, shaped (vertex, vertex).
    variance
        Depth weights, the diagonal of D.
    whitened_sensitivity
        Sensitivity divided by the noise SD, shaped (vertex, channel).
    """

    def __init__(
        self,
        labels: np.ndarray,
        kernel: sparse.csr_array,
        variance: np.ndarray,
        whitened_sensitivity: np.ndarray,
    ) -> None:
        self.labels = labels
        self.vertex_order = np.argsort(labels, kind="stable")[(labels == UNASSIGNED).sum() :]
        self.sizes = np.bincount(labels[self.vertex_order])
        self.bounds = np.r_[0, np.cumsum(self.sizes)]
        self.covariance_root = kernel[self.vertex_order]
        rows = np.repeat(self.vertex_order, np.diff(self.covariance_root.indptr))
        self.covariance_root.data *= np.sqrt(variance)[rows] * (
            labels[rows] == labels[self.covariance_root.indices]
        )
        self.covariance_root.eliminate_zeros()
        self.factors = self.covariance_root @ whitened_sensitivity

    def compute_activation(self, scores: np.ndarray) -> np.ndarray:
        """Return α, the median MSP score of each parcel, shaped (time, parcel)."""
        sorted_scores = np.ascontiguousarray(scores[self.vertex_order].T)
        for block in np.split(sorted_scores, self.bounds[1:-1], axis=1):
            block.sort(axis=1)
        starts = self.bounds[:-1]
        middle_sum = (
            sorted_scores[:, starts + (self.sizes - 1) // 2]
            + sorted_scores[:, starts + self.sizes // 2]
        )
        return np.where(middle_sum / 2 > _CERTAINTY_THRESHOLD, 1.0, middle_sum.astype(float) / 2)

    def compute_parcel_means(self, values: np.ndarray) -> np.ndarray:
        """Average ``values``, shaped (vertex, time), to shape (time, parcel)."""
        weights = np.repeat(1 / self.sizes, self.sizes)
        averaging = sparse.csr_array(
            (weights, self.vertex_order, self.bounds), (len(self.sizes), len(values))
        )
        return np.ascontiguousarray((averaging @ values).T)

    def compute_image(self, solution: DualSolution, energy: np.ndarray) -> np.ndarray:
        """Return the posterior mean, shaped (vertex, time)."""
        weights = np.ascontiguousarray((solution.posterior * energy).T)
        loadings = self.factors @ solution.multipliers.T
        for weight, block in zip(weights, np.split(loadings, self.bounds[1:-1]), strict=True):
            block *= weight
        return self.covariance_root.T @ loadings

    def map_to_vertices(self, values: np.ndarray) -> np.ndarray:
        """Expand ``values`` from (time, parcel) to (vertex, time), with 0 where unassigned."""
        return np.vstack([values.T, np.zeros(len(values))], dtype=np.float32)[self.labels]
