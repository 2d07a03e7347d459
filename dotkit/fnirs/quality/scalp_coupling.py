"""Optode contact from the cardiac pulse: scalp coupling index (SCI) and peak spectral power."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import xarray as xr
from scipy import fft

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.fnirs.signals.chunked_apply import apply_to_channels, apply_to_series
from dotkit.fnirs.signals.missing_samples import interpolate_missing
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times

CARDIAC_BAND_HZ = (0.7, 1.5)
_TRANSITION_HZ = 0.3
_MIN_DURATION_S = 5.0
_HAMMING_CYCLES = 3.3  # A Hamming window's duration times its transition bandwidth.


def scalp_coupling_index(
    density: xr.DataArray,
    *,
    band: tuple[float, float] = CARDIAC_BAND_HZ,
    window: float | None = None,
) -> xr.DataArray:
    """Compute the scalp coupling index (SCI), the wavelengths' cardiac correlation.

    Good contact gives over about 0.75. With more than two wavelengths it is the minimum over pairs.
    Missing samples (NaN) are interpolated, and a constant channel gives 0.

    Parameters
    ----------
    density
        Unfiltered optical density over ``channel, wavelength, time``.
    band
        The cardiac band in Hz; raise it for infants. A high cutoff near the Nyquist frequency is
        not applied.
    window
        Length in s of windows to evaluate separately. By default, the whole run.

    Returns
    -------
    xarray.DataArray
        Over ``channel``, and with ``window`` also over ``time``, the windows' centres.

    References
    ----------
    Pollonini et al. (2014).
    """
    index = _minimise_over_wavelength_pairs(
        lambda a, b: (a * b).mean(axis=-1), density, band, window
    )
    index = set_metadata(index.rename("sci"), "scalp coupling index", units="1")
    return add_provenance(index, "scalp_coupling_index", density, band=band, window=window)


def peak_power(
    density: xr.DataArray, *, band: tuple[float, float] = CARDIAC_BAND_HZ, window: float = 10.0
) -> xr.DataArray:
    """Compute the peak of the power spectrum of the cross-correlation between wavelengths.

    A pure pulse gives 0.5, and good contact over about 0.1. Motion, which raises the scalp coupling
    index, lowers this.

    Parameters
    ----------
    density
        Unfiltered optical density over ``channel, wavelength, time``.
    band
        The cardiac band in Hz.
    window
        Length in s of the windows.

    Returns
    -------
    xarray.DataArray
        Over ``channel, time``, the windows' centres.

    References
    ----------
    Pollonini et al. (2016).
    """

    def compute_peak_power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        sample_count = a.shape[-1]
        size, lags = fft.next_fast_len(4 * sample_count), np.arange(1 - sample_count, sample_count)
        products = fft.irfft(fft.rfft(a, size) * fft.rfft(b, size).conj(), size)[..., lags]
        taper = np.hamming(len(lags))
        spectrum = fft.rfft(products / (sample_count - np.abs(lags)) * taper, size) / taper.sum()
        return 2 * np.abs(spectrum).max(axis=-1) ** 2

    power = _minimise_over_wavelength_pairs(compute_peak_power, density, band, window).rename(
        "peak_power"
    )
    return add_provenance(
        set_metadata(power, "peak spectral power", units="1"),
        "peak_power",
        density,
        band=band,
        window=window,
    )


def can_resolve_pulse(time: np.ndarray, band: tuple[float, float] = CARDIAC_BAND_HZ) -> bool:
    """Return whether the sampling rate and the duration suffice for the cardiac band."""
    return bool(
        estimate_sampling_rate(time) / 2 > band[0] + _TRANSITION_HZ
        and np.ptp(time) >= _MIN_DURATION_S
    )


def _minimise_over_wavelength_pairs(
    metric: Callable[[np.ndarray, np.ndarray], np.ndarray],
    density: xr.DataArray,
    band: tuple[float, float],
    window: float | None,
) -> xr.DataArray:
    require_dims(density, "channel", "wavelength", "time", name="density")
    time = require_times(density)
    rate = estimate_sampling_rate(time)
    if not _TRANSITION_HZ < band[0] < band[1]:
        raise InputError(
            f"band must be two increasing cutoffs above {_TRANSITION_HZ} Hz, got {band}."
        )
    if density.sizes["wavelength"] < 2 or not can_resolve_pulse(time, band):
        raise InputError(
            f"density must have two wavelengths, {_MIN_DURATION_S:g} s and a sampling rate over "
            f"{2 * (band[0] + _TRANSITION_HZ):g} Hz to show the pulse, got "
            f"{density.sizes['wavelength']}, {np.ptp(time):.3g} s and {rate:.3g} Hz. Pass the data "
            "before any resampling."
        )
    high_cutoff = band[1] if band[1] + _TRANSITION_HZ <= rate / 2 else None
    if window is not None:
        require_positive("window", window)
    length = len(time) if window is None else min(len(time), max(4, round(window * rate)))
    used_count = len(time) // length * length
    centres = ("time", time[:used_count].reshape(-1, length).mean(axis=1), {"units": "s"})

    taps = _design_fir_filter(band[0], high_cutoff, rate)
    size = fft.next_fast_len(len(time) + len(taps) - 1, real=True)
    gain = fft.rfft(taps, size)

    def filter_cardiac_band(series: np.ndarray) -> np.ndarray:
        series = interpolate_missing(series, rate)
        value_range = np.ptp(series, axis=1, keepdims=True)
        series = np.where(np.isfinite(value_range) & (value_range > 0), series, 0)
        series = np.pad(series, [(0, 0), (len(taps) // 2,) * 2], "reflect", reflect_type="odd")
        return fft.irfft(fft.rfft(series, size) * gain, size)[:, len(taps) - 1 :][:, : len(time)]

    def evaluate_block(block: xr.DataArray) -> xr.DataArray:
        pulse = apply_to_series(filter_cardiac_band, block).values[..., :used_count]
        pulse = pulse.reshape(*pulse.shape[:2], -1, length)
        pulse = (pulse - pulse.mean(axis=-1, keepdims=True)) / pulse.std(axis=-1, keepdims=True)
        values = np.min([metric(a, b) for a, b in combinations(pulse.swapaxes(0, 1), 2)], axis=0)
        coords = {**block.isel(wavelength=0, time=0, drop=True).coords, "time": centres}
        return xr.DataArray(np.nan_to_num(values), coords, ("channel", "time"))

    with np.errstate(invalid="ignore", divide="ignore"):
        result = apply_to_channels(
            evaluate_block, density.transpose("channel", "wavelength", "time")
        )
    return result.isel(time=0, drop=True) if window is None else result


def _design_fir_filter(low_cutoff: float, high_cutoff: float | None, rate: float) -> np.ndarray:
    """Return the windowed-sinc band-pass filter of MNE-Python's SCI, without its slow import."""
    max_half_length, nyquist = round(_HAMMING_CYCLES * rate / _TRANSITION_HZ) // 2 + 1, rate / 2

    def design_low_pass(start: float, stop: float) -> np.ndarray:
        half_length = round(_HAMMING_CYCLES / ((stop / nyquist - start / nyquist) / 2)) // 2
        taps = np.sinc(
            (start + stop) / rate * np.arange(-half_length, half_length + 1)
        ) * np.hamming(2 * half_length + 1)
        return np.pad(taps / taps.sum(), max_half_length - half_length)

    passband = (
        np.pad([1.0], max_half_length)
        if high_cutoff is None
        else design_low_pass(high_cutoff, high_cutoff + _TRANSITION_HZ)
    )
    return passband - design_low_pass(low_cutoff - _TRANSITION_HZ, low_cutoff)
