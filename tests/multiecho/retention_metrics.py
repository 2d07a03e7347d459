"""Measures of task retention and of classification accuracy, shared with the benchmarks."""

from collections import Counter

import numpy as np
import xarray as xr

_VOXEL_COUNT = 500


def compute_cnr(series: xr.DataArray, task: np.ndarray) -> np.ndarray:
    """Return each voxel's SD of the fitted task response divided by the SD of the residual."""
    values, task = series.values - series.values.mean(axis=0), task - task.mean()
    slopes = task @ values / (task @ task)
    return slopes * task.std() / ((values - np.outer(task, slopes)).std(axis=0) + 1e-9)


def compute_retention(result: xr.Dataset, task: np.ndarray) -> float:
    """Return the denoised CNR divided by the combined CNR, in the latter's 500 best voxels."""
    before = compute_cnr(result["combined"], task)
    voxels = np.argsort(-before)[:_VOXEL_COUNT]
    return float(compute_cnr(result["denoised"][:, voxels], task).mean() / before[voxels].mean())


def count_labels(
    truth: xr.Dataset, result: xr.Dataset, min_correlation: float = 0.7
) -> Counter[str]:
    """Count the simulated sources by kind and by the label of their best-matching component."""
    match = np.abs(truth["course"].values @ result["mixing"].values) / truth.sizes["time"]
    labels = result["classification"].values[match.argmax(axis=1)]
    labels = np.where(match.max(axis=1) > min_correlation, labels, "unmatched")
    return Counter(map("{} {}".format, truth["kind"].values, labels, strict=True))
