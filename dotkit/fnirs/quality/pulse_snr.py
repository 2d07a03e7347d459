"""The signal-to-noise ratio of the cardiac pulse."""

import numpy as np
import xarray as xr
from scipy import fft

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import get_coords_without, set_metadata
from dotkit.fnirs.signals.chunked_apply import map_series
from dotkit.fnirs.signals.missing_samples import interpolate_missing
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times

PULSE_BAND_HZ = (0.5, 2.0)


_PULSE_HALF_WIDTH_HZ = 0.1


_MIN_DURATION_S = 10.0


def pulse_snr(density: xr.DataArray, band: tuple[float, float] = PULSE_BAND_HZ) -> xr.DataArray:
    """Compute the signal-to-noise ratio of the cardiac pulse, which indicates good contact.

    The pulse frequency is the peak, within ``band``, of the summed normalised spectra. The ratio is
    the mean power within 0.1 Hz of it divided by that in the rest of the band, so noise gives 0 dB.

    Parameters
    ----------
    density
        Unfiltered optical density with a ``time`` dimension in s. Missing samples (NaN) are
        interpolated, and a constant series gives NaN.
    band
        The search range in Hz, limited to the Nyquist frequency. Raise it for infants.

    Returns
    -------
    xarray.DataArray
        In dB, over the other dimensions. The attribute ``pulse_hz`` holds the pulse frequency.
    """
    time = require_times(density)
    rate = estimate_sampling_rate(time)
    frequency = fft.rfftfreq(len(time), 1 / rate)
    if np.ptp(time) < _MIN_DURATION_S or min(band[1], rate / 2) - band[0] < 0.75:
        raise InputError(
            f"density must span {_MIN_DURATION_S:g} s and 0.75 Hz of the pulse's band, got "
            f"{np.ptp(time):.3g} s at {rate:.3g} Hz. Pass the data before any resampling."
        )
    is_in_band = (frequency >= band[0]) & (frequency <= band[1])
    frequency, taper = frequency[is_in_band], np.hanning(len(time))

    def compute_spectrum(series: np.ndarray) -> np.ndarray:
        series = interpolate_missing(series, rate)
        power = np.abs(fft.rfft((series - series[:, :1]) * taper)[:, is_in_band]) ** 2
        return power / power.sum(axis=1, keepdims=True)

    with np.errstate(all="ignore"):
        power = map_series(compute_spectrum, density, len(frequency))
        pooled_power = np.nansum(power.reshape(-1, len(frequency)), axis=0)
        half_width = int(_PULSE_HALF_WIDTH_HZ / (frequency[1] - frequency[0]))
        # A triangular kernel centres the peak on a steady pulse.
        pulse_frequency = frequency[
            np.convolve(pooled_power, np.bartlett(2 * half_width + 3), "same").argmax()
        ]
        is_near_pulse = np.abs(frequency - pulse_frequency) <= _PULSE_HALF_WIDTH_HZ
        ratio = 10 * np.log10(
            power[..., is_near_pulse].mean(axis=-1) / power[..., ~is_near_pulse].mean(axis=-1)
        )
    dims = [dim for dim in density.dims if dim != "time"]
    result = xr.DataArray(ratio, get_coords_without(density, "time"), dims, "pulse_snr")
    return add_provenance(
        set_metadata(result, "pulse SNR", units="dB"),
        "pulse_snr",
        density,
        pulse_hz=pulse_frequency,
        band=band,
    )
