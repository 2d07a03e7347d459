"""Noise covariance estimation with shrinkage, for few autocorrelated samples, and whitening."""

import numpy as np
import xarray as xr
from scipy import fft
from scipy.linalg import lapack

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.xarray_utils import align_labels, require_dims, require_finite
from dotkit.inverse.ridge import compute_left_svd

_MIN_SHRINKAGE = 0.05
# Forward-model error, as a fraction of each channel's peak change and of the median channel's.
_RELATIVE_MODEL_ERROR = 0.1
# The leading principal components of the data may be signal, so they are not counted as noise.
_SIGNAL_COMPONENT_COUNT = 2
_MIN_WAVELENGTH_EIGENVALUE = 0.3
_MAX_SAMPLED_VERTICES = 4000
# Fraction of each channel's variance that is added to the diagonal. It bounds the weight of
# channel combinations whose sample variance is low by chance.
_DIAGONAL_LOADING = 0.01


def estimate_correlation_length(samples: np.ndarray) -> float:
    """Return the number of samples per degree of freedom of a variance estimate.

    ``samples`` has shape (channel, time). A band-pass filtered recording has about one independent
    sample in five seconds, whatever its sampling rate.
    """
    centred = samples - samples.mean(axis=1, keepdims=True)
    centred /= np.maximum(centred.std(axis=1, keepdims=True), 1e-300)
    component_count = min(_SIGNAL_COMPONENT_COUNT, min(samples.shape) // 4)
    signal_basis = compute_left_svd(centred)[0][:, :component_count]
    centred -= signal_basis @ (signal_basis.T @ centred)
    sample_count = samples.shape[1]
    power = (np.abs(fft.rfft(centred, 2 * sample_count)) ** 2).sum(axis=0)
    autocovariance = fft.irfft(power)[: sample_count // 3 + 1]
    return float(1 + 2 * np.sum((autocovariance[1:] / max(autocovariance[0], 1e-300)) ** 2))


def compute_degrees_of_freedom(noise: np.ndarray, correlation_length: float) -> float:
    """Return the degrees of freedom of a variance estimated from (channel, sample) noise."""
    return max(noise.shape[1] / correlation_length - 1, 1)


def estimate_noise_std(noise: np.ndarray, correlation_length: float) -> np.ndarray:
    """Return each channel's standard deviation, shrunk towards the channels' geometric mean.

    ``noise`` is centred and has shape (channel, sample). The shrinkage is the fraction of the
    variance between channels that sampling error explains.
    """
    log_std = np.log(np.mean(noise**2, axis=1)) / 2
    sampling_variance = 0.5 / compute_degrees_of_freedom(noise, correlation_length)
    shrinkage = min(1, sampling_variance / max(log_std.var(), 1e-12))
    return np.exp((1 - shrinkage) * log_std + shrinkage * log_std.mean())


def estimate_noise_covariance(
    noise: np.ndarray, correlation_length: float, sensitivity: np.ndarray
) -> np.ndarray:
    """Return a structured shrinkage estimate of the covariance between channels.

    A baseline has too few independent samples for a sample covariance, so the estimate has three
    parts: each channel's variance; the excess physiological variance in spatially smooth
    components, which the overlap of the channels' sensitivities defines; and the residual
    correlation, shrunk by the fraction that sampling error explains.
    """
    channel_count = len(noise)
    basis = _compute_spatial_basis(sensitivity)
    sample_std = np.sqrt(np.mean(noise**2, axis=1))
    log_power = np.log(np.mean((basis.T @ (noise / sample_std[:, None])) ** 2, axis=1) + 1e-12)
    design = np.vander(np.log(np.arange(1, channel_count + 1)), min(3, 1 + channel_count // 4))
    scales = np.exp(design @ np.linalg.lstsq(design, log_power)[0] / 2)
    std = estimate_noise_std(noise, correlation_length)[:, None]
    scaled_basis = basis * np.sqrt(scales)
    colouring = std * (scaled_basis @ scaled_basis.T)

    residual = basis @ (basis.T @ (noise / std) / scales[:, None])
    colouring *= estimate_noise_std(residual, correlation_length)
    residual /= np.linalg.norm(residual, axis=1, keepdims=True)
    # Sums of the squared off-diagonal correlations: of independent channels, and of the residual.
    degrees_of_freedom = compute_degrees_of_freedom(noise, correlation_length)
    expected_sum = channel_count * (channel_count - 1) / degrees_of_freedom
    observed_sum = np.sum((residual @ residual.T) ** 2) - channel_count
    shrinkage = np.clip(expected_sum / max(observed_sum, 1e-12), _MIN_SHRINKAGE, 1)
    coloured = colouring @ residual
    return shrinkage * (colouring @ colouring.T) + (1 - shrinkage) * (coloured @ coloured.T)


def add_model_error(covariances: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Add the forward model's error, which grows with the signal, to each wavelength's covariance.

    Without it, a low-noise recording is overfitted in the components that the model predicts worst.
    The error is the same fraction of the noise variance at each wavelength, so that all wavelengths
    weight their channels equally and a misfit cannot change their ratio.
    """
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    peaks = np.max(changes**2, axis=2)
    ratios = np.mean((peaks + np.median(peaks, axis=1, keepdims=True)) / variances, axis=0)
    error_variances = _RELATIVE_MODEL_ERROR**2 * ratios * variances
    return covariances + np.eye(len(ratios)) * error_variances[:, None]


def compute_whitener(covariance: np.ndarray) -> np.ndarray:
    """Return the inverse Cholesky factor W of a covariance C, for which W C Wᵀ = I."""
    return lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]


def compute_wavelength_whitener(noise: np.ndarray) -> np.ndarray:
    """Return the matrix that decorrelates the wavelengths of whitened (wavelength, ...) noise.

    Physiological noise is present at every wavelength, and would otherwise be counted as several
    independent observations.
    """
    series = noise.reshape(len(noise), -1)
    series = series / np.linalg.norm(series, axis=1, keepdims=True)
    eigenvalues, vectors = np.linalg.eigh(series @ series.T)
    return (vectors / np.sqrt(np.maximum(eigenvalues, _MIN_WAVELENGTH_EIGENVALUE))) @ vectors.T


def estimate_whiteners(noise: xr.DataArray, template: xr.DataArray) -> np.ndarray:
    """Return whiteners from the sample covariance of a long resting recording.

    The last dimension of ``template`` is ``channel``, and the result has its shape plus a second
    channel axis. The dimensions of ``noise`` that ``template`` lacks are pooled as samples.
    """
    require_dims(noise, *template.dims, name="The noise")
    if "wavelength" in set(noise.dims) - set(template.dims):
        raise InputError(
            "The noise must not have a 'wavelength' dimension if the sensitivity has none. Select "
            "the sensitivity's wavelength."
        )
    for dim in map(str, template.dims):
        noise = align_labels(noise, template, dim, names=("noise", "sensitivity"))
    require_finite(noise, "The noise")
    channel_count = template.shape[-1]
    samples = np.asarray(noise.transpose(*template.dims, ...).values, float)
    samples = samples.reshape(*template.shape, -1)
    is_constant = (np.ptp(samples, axis=-1) == 0).reshape(-1, channel_count).any(axis=0)
    if is_constant.any():
        raise InputError(
            f"Channel {format_list(template['channel'].values[is_constant])} is constant in the "
            "noise, so its variance cannot be estimated. Drop it, or pass more samples."
        )
    samples = samples - samples.mean(axis=-1, keepdims=True)
    loading = 1 + _DIAGONAL_LOADING * np.eye(channel_count)
    covariances = samples @ samples.mT / samples.shape[-1] * loading
    whiteners = map(compute_whitener, covariances.reshape(-1, channel_count, channel_count))
    return np.reshape(list(whiteners), covariances.shape)


def _compute_spatial_basis(sensitivity: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the channels, in order of increasing spatial frequency."""
    subsampled = np.abs(sensitivity[:, :: 1 + sensitivity.shape[1] // _MAX_SAMPLED_VERTICES])
    # The square root widens each channel's profile towards that of its scalp sensitivity.
    profiles = np.sqrt(subsampled / (subsampled.max() or 1), dtype=np.float32)
    overlap = (profiles @ profiles.T).astype(float)
    norms = np.sqrt(overlap.diagonal()) + 1e-30
    return np.linalg.eigh(overlap / norms / norms[:, None])[1][:, ::-1]
