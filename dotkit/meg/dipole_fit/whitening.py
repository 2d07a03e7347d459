"""The noise whitener of a measurement, at the rank of its data."""

import os

import mne
import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike
from dotkit.meg.dipole_fit.mne_input import Measurement, read_fif

type NoiseCovariance = mne.Covariance | PathLike | None

# The fraction of each channel's variance added to a covariance that is estimated here.
_LOADING = 0.1
_MIN_BASELINE_SAMPLES = 100
# A whitened direction with less variance than this holds only rounding error.
_NULL_VARIANCE = 1e-6


def compute_whitener(measurement: Measurement, noise: NoiseCovariance) -> np.ndarray:
    """Compute the matrix that applies the projectors and whitens.

    Parameters
    ----------
    measurement
        The data.
    noise
        An ``mne.Covariance`` or its file. If None, the covariance of the single trials' baseline,
        or MNE's ad hoc one for an average.

    Returns
    -------
    numpy.ndarray
        Shaped (rank, channel).
    """
    if isinstance(noise, str | os.PathLike):
        noise = read_fif(mne.read_cov, noise, "a noise covariance")
    if noise is None:
        return _estimate_whitener(measurement)
    if not isinstance(noise, mne.Covariance):
        raise InputError(f"noise must be an mne.Covariance or a file, got {type(noise).__name__}.")
    if missing := set(measurement.channels) - (set(noise["names"]) - set(noise["bads"])):
        raise InputError(
            f"The noise covariance lacks {format_list(sorted(missing))}, or marks them as bad. "
            "Mark them as bad in the data too."
        )
    whitener = _invert_covariance(measurement, noise)
    if not noise["diag"] and len(whitener) > _get_maxwell_rank(measurement):
        return _invert_covariance(measurement, noise, rank="info")
    return whitener


def _estimate_whitener(measurement: Measurement) -> np.ndarray:
    channels = measurement.channels
    baseline = measurement.trials[..., measurement.times < 0]
    if len(baseline) < 2 or baseline[:, 0].size < _MIN_BASELINE_SAMPLES:
        return _invert_covariance(measurement, mne.make_ad_hoc_cov(measurement.info, verbose=False))
    covariance = _compute_second_moment(baseline - baseline.mean(axis=0))
    if (is_flat := covariance.diagonal() == 0).any():
        raise InputError(f"{format_list(np.array(channels)[is_flat])} are flat. Mark them as bad.")
    loaded = covariance + _LOADING * np.diag(covariance.diagonal())
    noise = mne.Covariance(loaded, channels, [], [], baseline[:, 0].size, verbose=False)
    whitener, max_rank = _invert_covariance(measurement, noise), _get_maxwell_rank(measurement)
    min_variance = np.linalg.eigvalsh(whitener @ covariance @ whitener.T)[0]
    if len(whitener) <= max_rank and min_variance > _NULL_VARIANCE:
        return whitener
    # Maxwell filtering, ICA and interpolation leave a null space. The regularised covariance gives
    # it the lowest noise, which would bias the dipole towards having no field there.
    variances, directions = np.linalg.eigh(
        whitener @ _compute_second_moment(measurement.trials) @ whitener.T
    )
    rank = min(max_rank, int((variances > _NULL_VARIANCE).sum()))
    return whitener if rank == len(whitener) else directions[:, -rank:].T @ whitener


def _compute_second_moment(trials: np.ndarray) -> np.ndarray:
    samples = trials.transpose(1, 0, 2).reshape(trials.shape[1], -1).astype(float, copy=False)
    return samples @ samples.T / samples.shape[1]


def _invert_covariance(
    measurement: Measurement, noise: mne.Covariance, rank: str | None = None
) -> np.ndarray:
    return mne.cov.compute_whitener(
        noise, measurement.info, measurement.channels, rank=rank, pca=True, verbose="error"
    )[0]


def _get_maxwell_rank(measurement: Measurement) -> int:
    """The number of internal SSS components, or of channels without Maxwell filtering."""
    records = (record.get("max_info", {}) for record in measurement.info["proc_history"])
    counts = [record.get("sss_info", {}).get("nfree") for record in records]
    return int(min([len(measurement.channels), *filter(None, counts)]))
