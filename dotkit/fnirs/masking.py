"""A recording's data as each kind of analysis may use them: with NaN in the bad spans."""

from dataclasses import replace

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.fnirs.bad_spans import build_span_mask, mask_samples
from dotkit.fnirs.recording import Recording
from dotkit.fnirs.signals.chunked_apply import apply_to_series
from dotkit.fnirs.signals.missing_samples import (
    MAX_INTERPOLATED_S,
    find_incomplete_rows,
    interpolate_missing,
    select_long_runs,
)
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times

# These spans say that the instrument gave no value, and not that the trial is contaminated.
_INSTRUMENT_FAULTS = ("missing", "dark", "saturated", "spike")


def drop_excluded_channels(recording: Recording) -> Recording:
    """Return the recording without the data of its ``excluded`` channels."""
    is_excluded = np.isin(recording.data["channel"].values, recording.excluded)
    if is_excluded.all():
        raise InputError("excluded must leave at least one channel, but it lists all of them.")
    if not is_excluded.any():
        return recording
    return replace(recording, data=recording.data.isel(channel=~is_excluded))


def interpolate_brief_faults(source: Recording | xr.DataArray) -> xr.DataArray:
    """Return the data with NaN in the bad spans, but with dropouts of up to 1 s interpolated."""
    data = source.data if isinstance(source, Recording) else source
    time = require_times(data)
    rate = estimate_sampling_rate(time)

    def interpolate_series(series: np.ndarray) -> np.ndarray:
        is_long = select_long_runs(~np.isfinite(series), rate)
        return np.where(is_long, np.nan, interpolate_missing(series, rate))

    if not isinstance(source, Recording) or source.bad_spans.empty:
        has_missing = len(find_incomplete_rows(data.values.reshape(1, -1)))
        return apply_to_series(interpolate_series, data) if has_missing else data
    spans = source.bad_spans
    is_brief = spans["reason"].isin(_INSTRUMENT_FAULTS) & (spans["duration"] < MAX_INTERPOLATED_S)
    data = apply_to_series(interpolate_series, mask_samples(data, source.bad_mask.values))
    return mask_samples(data, build_span_mask(spans[~is_brief], data["channel"].values, time))


def select_complete_frames(data: xr.DataArray) -> xr.DataArray:
    """Return data over ``channel, ..., time`` in which each frame is complete or entirely NaN.

    An image needs every channel. A bad span therefore costs either its channel or its frames, and
    the channels with the most NaN are dropped while that increases the number of values retained.
    """
    is_bad = np.isnan(data.values).reshape(len(data), -1, data.sizes["time"]).any(axis=1)
    if not is_bad.any():
        return data
    order = np.argsort(is_bad.sum(axis=1), kind="stable")
    is_incomplete = np.logical_or.accumulate(is_bad[order])
    last = np.argmax(np.arange(1, len(order) + 1) * (~is_incomplete).sum(axis=1))
    return mask_samples(data.isel(channel=np.sort(order[: last + 1])), is_incomplete[last][None])
