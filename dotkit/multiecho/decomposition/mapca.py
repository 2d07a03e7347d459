"""Model order selection by moving-average PCA (MAPCA; Li, Adali and Calhoun 2007)."""

import numpy as np

from dotkit.core.chunking import split_range

CRITERIA = ("aic", "kic", "mdl")
NULL_EIGENVALUE = 1e-6
_WHITE_ENTROPY = 1.41
_NOISE_MAPS, _AGREEING_MAPS = 12, 7


def compute_eigenspectrum(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the decreasing eigenvalues and the eigenvectors of the (time, time) covariance."""
    volume_count, voxel_count = scores.shape
    gram, total = np.zeros((volume_count, volume_count)), np.zeros(volume_count)
    for chunk in split_range(voxel_count, min(volume_count, 256)):
        block = scores[:, chunk].astype(float)
        gram += block @ block.T
        total += block.sum(axis=1)
    values, vectors = np.linalg.eigh(
        (gram - np.outer(total, total) / voxel_count) / (voxel_count - 1)
    )
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def compute_mapca_criteria(
    scores: np.ndarray, values: np.ndarray, vectors: np.ndarray, grid_indices: np.ndarray
) -> tuple[np.ndarray, int]:
    """Compute AIC, KIC and MDL for 1 to T - 1 components, and the stride of independent voxels.

    ``scores`` has shape (time, voxel), ``values`` and ``vectors`` are its `compute_eigenspectrum`,
    and ``grid_indices`` has shape (axis, voxel).
    """
    volume_count, voxel_count = scores.shape
    strides: list[int] = []
    for index in _find_noise_components(scores, values, vectors):
        volume = np.zeros(grid_indices.max(axis=1) + 1, np.float32)
        pattern = vectors[:, index].astype(np.float32) @ scores
        volume[tuple(grid_indices)] = pattern - pattern.mean()
        strides.append(_find_whitening_stride(volume))
        if strides.count(strides[-1]) >= _AGREEING_MAPS:
            break
    stride = max(1, min(round(np.median(strides)), int((voxel_count / volume_count) ** (1 / 3))))
    sample_count = round(voxel_count / stride**3)
    if stride > 1:
        sample = scores[:, (grid_indices % stride == 0).all(axis=0)].astype(float)
        values = np.linalg.eigvalsh(sample @ sample.T)[::-1]
    values = values / _compute_marchenko_pastur(volume_count, sample_count)
    null = values < NULL_EIGENVALUE * values.mean()
    values[null] = values[~null].min()

    count = np.arange(1, volume_count)
    noise_count = volume_count - count
    mean_log, mean = (
        np.cumsum(terms[::-1])[-2::-1] / noise_count for terms in (np.log(values), values)
    )
    likelihood = sample_count / 2 * noise_count * (mean_log - np.log(mean))
    parameter_count = 1 + count * (2 * volume_count - count + 1) / 2
    aic, kic = 2 * (parameter_count - likelihood), 3 * parameter_count - 2 * likelihood
    return np.array([aic, kic, parameter_count / 2 * np.log(sample_count) - likelihood]), stride


def find_first_minimum(curve: np.ndarray) -> int:
    """Return the component count at the first local minimum of a criterion."""
    increases = np.flatnonzero(np.diff(curve) > 0)
    return int(increases[0]) + 1 if len(increases) else len(curve)


def _find_noise_components(
    scores: np.ndarray, values: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    non_null = np.flatnonzero(values > NULL_EIGENVALUE * values.mean())
    weak = non_null[values[non_null] <= values.mean()]
    basis, fourth_moment = vectors[:, weak].T.astype(np.float32), np.zeros(len(weak))
    centre = (basis @ scores.mean(axis=1))[:, None]
    for chunk in split_range(scores.shape[1], len(scores)):
        squares = np.square(basis @ scores[:, chunk] - centre)
        fourth_moment += np.einsum("kv,kv->k", squares, squares)
    kurtosis = fourth_moment / scores.shape[1] / values[weak] ** 2 - 3
    gaussian = weak[(kurtosis > 0) & (kurtosis < 0.3)]
    if len(gaussian) < _NOISE_MAPS:
        return non_null[-_NOISE_MAPS:]
    middle = len(gaussian) // 2
    return np.r_[gaussian[:4], gaussian[middle - 2 : middle + 2], gaussian[-4:]]


def _find_whitening_stride(volume: np.ndarray) -> int:
    max_stride = max(1, int(np.median(volume.shape)) // 4)
    for stride in range(1, max_stride):
        if _compute_entropy_rate(volume[::stride, ::stride, ::stride]) > _WHITE_ENTROPY:
            return stride
    return max_stride


def _compute_entropy_rate(volume: np.ndarray) -> float:
    """Compute the entropy rate of a Gaussian field with this volume's tapered autocorrelation."""
    max_lags = [-(-size // 10) for size in volume.shape]
    # The taper is short, so a little zero padding prevents circular wrap-around.
    padded = [-(-(size + lags) // 8) * 8 for size, lags in zip(volume.shape, max_lags, strict=True)]
    axes = (0, 1, 2)
    power = np.abs(np.fft.rfftn(volume / (volume.std() or 1), padded, axes)) ** 2
    correlation = np.fft.irfftn(power, padded, axes)
    for size, lags, length in zip(volume.shape, max_lags, padded, strict=True):
        lag = np.abs(np.arange(-lags, lags + 1))
        x = lag / (lags + 0.5)
        parzen = np.where(x <= 0.5, 1 - 6 * x**2 * (1 - x), 2 * (1 - x) ** 3)
        taper = parzen / np.maximum(size - lag, 1)
        phases = np.outer(np.arange(-lags, lags + 1), np.fft.fftfreq(4 * lags + 3))
        truncated = correlation[np.arange(-lags, lags + 1) % length]
        correlation = np.tensordot(truncated, taper[:, None] * np.exp(-2j * np.pi * phases), (0, 0))
    density = np.maximum(np.abs(correlation), 1e-4)
    return float(0.5 * (np.log(2 * np.pi) + 1) + np.log(density).sum() / (2 * density.sum()))


def _compute_marchenko_pastur(volume_count: int, sample_count: int) -> np.ndarray:
    """Return the decreasing eigenvalues of white noise under the Marchenko-Pastur law."""
    root = np.sqrt(min(volume_count / sample_count, 0.99))
    low, high = (1 - root) ** 2, (1 + root) ** 2
    grid = np.linspace(low, high, 5 * volume_count)
    mass = np.cumsum(np.sqrt(np.abs((grid - low) * (high - grid))) / grid)
    return np.interp(np.arange(volume_count, 0, -1) / volume_count, mass / mass[-1], grid)
