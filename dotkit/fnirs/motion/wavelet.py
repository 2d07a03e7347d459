"""Wavelet filtering of motion artefacts (Molavi and Dumont 2012)."""

from functools import partial

import numpy as np
import pywt
import xarray as xr

from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.fnirs.signals.chunked_apply import apply_to_series
from dotkit.fnirs.signals.missing_samples import apply_to_finite
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times

# Daubechies-2 in its minimum-phase form, which PyWavelets uses for synthesis.
_WAVELET = pywt.Wavelet("db2 reversed", [taps[::-1] for taps in pywt.Wavelet("db2").filter_bank])


def wavelet_correction(
    data: xr.DataArray, *, threshold: float = 1.5, lowest: float = 0.05
) -> xr.DataArray:
    """Remove spikes by zeroing the outliers among stationary Daubechies-2 wavelet coefficients.

    A baseline shift is smoothed, and stays.

    Parameters
    ----------
    data
        Unfiltered optical density or haemoglobin, with a ``time`` dimension in s.
    threshold
        An outlier lies this many interquartile ranges beyond the quartiles of its level.
    lowest
        Frequencies below about this, in Hz, are not changed.

    Returns
    -------
    xarray.DataArray
        With the dimensions and units of ``data``.

    References
    ----------
    Molavi and Dumont (2012).
    """
    rate = estimate_sampling_rate(require_times(data))
    require_positive("threshold", threshold)
    require_positive("lowest", lowest)

    def remove_outliers(series: np.ndarray) -> np.ndarray:
        length = series.shape[1]
        level_count = max(1, min(round(np.log2(rate / lowest)) - 1, int(np.log2(length)) - 3))
        padding = 3 * 2**level_count
        widths = (0, 0), (padding, padding + -length % 2**level_count)
        smooth, *details = pywt.swt(
            np.pad(series, widths, "reflect"), _WAVELET, level_count, trim_approx=True
        )
        for level, detail in enumerate(reversed(details), 1):
            start = padding - 2 * (2**level - 1)  # PyWavelets centres its filters.
            lower, upper = np.quantile(
                detail[:, start : start + length], [0.25, 0.75], axis=1, keepdims=True
            )
            fence = threshold * (upper - lower)
            detail *= (detail < lower - fence) | (detail > upper + fence)
        artefact = pywt.iswt([np.zeros_like(smooth), *details], _WAVELET)
        return series - artefact[:, padding : padding + length]

    with np.errstate(invalid="ignore"):
        result = apply_to_series(
            partial(apply_to_finite, remove_outliers, sampling_rate=rate), data
        )
    return add_provenance(
        result,
        "wavelet_correction",
        motion="wavelet",
        wavelet_threshold=threshold,
        wavelet_lowest=lowest,
    )
