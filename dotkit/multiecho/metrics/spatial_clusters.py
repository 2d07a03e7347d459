"""Cluster-based metrics of a component's maps: voxel counts, Dice indices and Welch's t."""

from bisect import bisect_left
from functools import cache

import numpy as np
from scipy import ndimage, special

SPATIAL_METRICS = {
    "countsigFT2": "voxels in clusters that fit the R2* model",
    "countsigFS0": "voxels in clusters that fit the S0 model",
    "dice_FT2": "overlap of the map with the R2* clusters",
    "dice_FS0": "overlap of the map with the S0 clusters",
    "countnoise": "strong voxels outside clusters",
    "signal_noise_t": "t of the R2* fit, clustered against scattered voxels",
    "signal_noise_p": "p of the R2* fit, clustered against scattered voxels",
}


class ClusterFilter:
    """Selects the voxels that belong to large face-connected clusters.

    ``grid_indices`` has shape (axis, voxel).
    """

    def __init__(self, grid_indices: np.ndarray) -> None:
        offsets = grid_indices - grid_indices.min(axis=1, keepdims=True)
        self.shape = tuple(offsets.max(axis=1) + 1)
        self.flat_indices = np.ravel_multi_index(tuple(offsets), self.shape)
        self.min_cluster_size = max(20, offsets.shape[1] // 2000 + 5)

    def __call__(self, selected: np.ndarray) -> np.ndarray:
        """Return those of the voxel indices ``selected`` that lie in clusters."""
        if len(selected) < self.min_cluster_size:
            return selected[:0]
        volume, flat_indices = np.zeros(self.shape, bool), self.flat_indices[selected]
        volume.put(flat_indices, True)
        labels = ndimage.label(volume)[0].take(flat_indices)
        return selected[np.bincount(labels)[labels] >= self.min_cluster_size]


def compute_spatial_metrics(
    clusters: ClusterFilter,
    weight: np.ndarray,
    amplitude: np.ndarray,
    f_r2: np.ndarray,
    f_s0: np.ndarray,
    f05: float,
) -> tuple[float, ...]:
    """Compute one component's `SPATIAL_METRICS`."""
    magnitude = np.abs(amplitude)
    sorted_magnitude = np.sort(magnitude)
    significant = [clusters(np.flatnonzero(f >= f05)) for f in (f_r2, f_s0)]
    dice = [_compute_dice(clusters, values, magnitude, sorted_magnitude) for values in significant]
    absolute_weight = np.abs(weight)
    threshold = np.sort(absolute_weight)[int(np.ceil(0.95 * (len(weight) - 1)))]
    signal = np.concatenate([clusters(np.flatnonzero(s * weight >= threshold)) for s in (1, -1)])
    noise = absolute_weight > threshold
    noise[signal] = False
    return (
        *map(len, significant),
        *dice,
        noise.sum(),
        *_compute_welch_test(f_r2[signal], f_r2[noise]),
    )


def _compute_dice(
    clusters: ClusterFilter,
    significant: np.ndarray,
    magnitude: np.ndarray,
    sorted_magnitude: np.ndarray,
) -> float:
    """Compute the Dice index of the F clusters and an amplitude map thresholded to equal size."""
    if not (count := len(significant)):
        return 0.0
    step = max(1, count // 10)

    @cache
    def find_clustered_voxels(steps: int) -> np.ndarray:
        rank = np.clip(len(magnitude) - count - 1 - steps * step, 0, len(magnitude) - 1)
        return clusters(np.flatnonzero(magnitude >= sorted_magnitude[rank]))

    if not len(find_clustered_voxels(0)):
        return 0.0
    # Clusters only grow as the threshold decreases, so use exponential search.
    low, high, last = 0, 0, len(magnitude) // step
    while high < last and len(find_clustered_voxels(high)) <= count:
        low, high = high + 1, 2 * high + 1
    first = bisect_left(
        range(high), True, low, key=lambda steps: len(find_clustered_voxels(steps)) > count
    )
    high_amplitude, is_significant = (
        find_clustered_voxels(first - 1),
        np.zeros(len(magnitude), bool),
    )
    is_significant[significant] = True
    return float(2 * is_significant[high_amplitude].sum() / (count + len(high_amplitude)))


def _compute_welch_test(signal: np.ndarray, noise: np.ndarray) -> tuple[float, float]:
    groups = [np.log10(np.unique(values[values > 0]).astype(float)) for values in (signal, noise)]
    if min(map(len, groups)) < 2:
        return 0.0, 1.0
    errors = np.array([values.var(ddof=1) / len(values) for values in groups])
    t = (groups[0].mean() - groups[1].mean()) / np.sqrt(errors.sum())
    degrees_of_freedom = (
        errors.sum() ** 2 / (errors**2 / [len(values) - 1 for values in groups]).sum()
    )
    return float(t), float(2 * special.stdtr(degrees_of_freedom, -abs(t)))
