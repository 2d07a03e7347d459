"""Recognition of filtered data by their spectrum, for data without a filter history."""

import numpy as np
from scipy import fft

from dotkit.fnirs.signals.filtering import Band
from dotkit.fnirs.signals.missing_samples import interpolate_missing

_OCTAVE_EDGES_HZ = 0.0025 * 2.0 ** np.arange(20)
_MAX_SERIES = 32
_MIN_OCTAVE_VALUES = 8  # Fewer periodogram values can be low by chance.
_MAX_HIGH_PASS_HZ = 0.1
# Changes of log10 power. In unfiltered recordings it falls by up to 1.9 over two octaves, and does
# not rise from the lowest frequencies unless the task's own power does.
_LOW_PASS_FALL, _HIGH_PASS_RISE, _HIGH_PASS_RESIDUAL_RISE = 3.3, 2.2, 0.7


def detect_filter_band(series: np.ndarray, task: np.ndarray, sampling_rate: float) -> Band:
    """Return the cutoff frequencies that the spectrum shows, to within an octave, or None.

    ``series`` and the ``task`` regressors have shape (row, time). The task is regressed out, so
    that a strong response is not taken for a passband.
    """
    series = interpolate_missing(series[:: -(-len(series) // _MAX_SERIES)], sampling_rate)
    series = series[np.ptp(series, axis=1) > 0]
    if not len(series):
        return None, None
    line = np.vander(np.linspace(-1, 1, series.shape[1]), 2).T
    edges, raw_power = _compute_octave_power(series, line, sampling_rate)
    power = _compute_octave_power(series, np.r_[line, task], sampling_rate)[1]
    low_cutoff = None
    if (is_slow := edges < _MAX_HIGH_PASS_HZ).any():
        peak, trough = raw_power[is_slow].argmax(), raw_power[:2].argmin()
        has_stopband = peak > trough and raw_power[peak] - raw_power[trough] > _HIGH_PASS_RISE
        if has_stopband and power[peak] - power[trough] > _HIGH_PASS_RESIDUAL_RISE:
            low_cutoff = edges[np.argmax(raw_power > raw_power[peak] - 0.6)]
    is_low_pass = power[:-2] - power[2:] > _LOW_PASS_FALL
    high_cutoff = 1.5 * edges[1:-1][is_low_pass][0] if is_low_pass.any() else None
    return low_cutoff, high_cutoff


def _compute_octave_power(
    series: np.ndarray, regressors: np.ndarray, sampling_rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower edge of each octave, and log10 of the residuals' median power in it."""
    residuals = series - np.linalg.lstsq(regressors.T, series.T)[0].T @ regressors
    power = np.abs(fft.rfft(residuals * np.blackman(series.shape[1]))) ** 2 + 1e-300
    power = np.median(power / power.sum(axis=1, keepdims=True), axis=0)
    octaves = np.searchsorted(_OCTAVE_EDGES_HZ, fft.rfftfreq(series.shape[1], 1 / sampling_rate))
    present, bin_counts = np.unique(octaves[octaves > 0], return_counts=True)
    present = present[bin_counts * len(series) >= _MIN_OCTAVE_VALUES]
    return _OCTAVE_EDGES_HZ[present - 1], np.log10(
        [np.median(power[octaves == k]) for k in present]
    )
