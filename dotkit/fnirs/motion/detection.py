"""Detection of motion artefacts by the range of the signal in a sliding window."""

import numpy as np
import xarray as xr
from scipy import ndimage

from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import set_metadata
from dotkit.fnirs.signals.chunked_apply import apply_to_series
from dotkit.fnirs.signals.missing_samples import find_incomplete_rows, interpolate_missing
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times


def detect_motion(
    data: xr.DataArray, *, threshold: float = 4.0, window: float = 1.0, margin: float = 1.0
) -> xr.DataArray:
    """Detect motion artefacts in each series.

    An artefact at one wavelength or chromophore is marked at all of them, because
    a shift corrected at only one would unmix as a step in haemoglobin.

    Parameters
    ----------
    data
        Unfiltered optical density or haemoglobin with ``time`` in s.
    threshold
        Motion is a range within one window of over this many times the series' median range.
    window, margin
        The window's length, and how much more is marked on each side, in s.

    Returns
    -------
    xarray.DataArray
        True in artefacts, with the dimensions of ``data``.
    """
    rate = estimate_sampling_rate(require_times(data))
    require_positive("threshold", threshold)
    require_positive("window", window)
    width, dilation_width = max(3, round(window * rate) + 1), 2 * max(0, round(margin * rate)) + 1

    def find_artefacts(raw: np.ndarray) -> np.ndarray:
        series = interpolate_missing(raw, rate)
        signal_range = ndimage.maximum_filter1d(series, width) - ndimage.minimum_filter1d(
            series, width
        )
        median_range = np.median(signal_range, axis=1, keepdims=True)
        for index in find_incomplete_rows(raw):
            if (is_finite := np.isfinite(raw[index])).any():
                median_range[index] = np.median(signal_range[index, is_finite])
        return ndimage.maximum_filter1d(
            (signal_range > threshold * median_range) & (median_range > 0), dilation_width
        )

    with np.errstate(invalid="ignore"):
        is_artefact = apply_to_series(find_artefacts, data).astype(bool).rename("motion")
    joint_axes = tuple(k for k, dim in enumerate(data.dims) if dim in ("wavelength", "chromo"))
    is_artefact.values |= is_artefact.values.any(axis=joint_axes, keepdims=True)
    is_artefact = set_metadata(is_artefact, "motion artefact", units="1")
    return add_provenance(
        is_artefact, "detect_motion", data, threshold=threshold, window=window, margin=margin
    )
