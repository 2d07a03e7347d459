"""Epoching around events, and block averaging."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.intervals import TIME_TOLERANCE_S, Interval, is_within
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import get_coords_without
from dotkit.fnirs.masking import drop_excluded_channels, interpolate_brief_faults
from dotkit.fnirs.recording import Recording, build_event_table
from dotkit.fnirs.signals.missing_samples import MAX_INTERPOLATED_S
from dotkit.fnirs.signals.time_axis import (
    estimate_sampling_rate,
    find_gaps,
    interpolate_samples,
    require_times,
)


def epochs(
    recording: Recording | xr.DataArray,
    window: Interval = (-8, 22),
    *,
    baseline: Interval | None = (-np.inf, 0),
    events: pd.DataFrame | None = None,
) -> xr.DataArray:
    """Extract the data around each event, interpolated so that time 0 is the exact onset.

    An epoch is NaN in each channel whose window overlaps a bad span, or NaN for over 1 s. It is
    left out with a warning if that is so in most channels, or if its window passes a gap or an
    end of the recording. Channels in ``excluded`` are left out.

    Parameters
    ----------
    recording
        A recording, or any array with ``time`` together with ``events``.
    window
        In s from the onset, both ends included.
    baseline
        The interval whose mean is removed from each epoch; None removes nothing.
    events
        In place of the recording's own.

    Returns
    -------
    xarray.DataArray
        Over ``epoch, ..., time``, with the coordinates ``trial_type`` and ``onset`` on ``epoch``.
    """
    trials = _select_trials(recording, window, baseline, events)
    return trials.build_array(
        np.stack([trials.extract_epoch(onset) for onset in trials.onsets]),
        "epochs",
        "epoch",
        {
            "epoch": np.arange(len(trials.onsets)),
            "trial_type": ("epoch", trials.trial_types),
            "onset": ("epoch", trials.onsets, {"units": "s"}),
        },
    )


def block_average(
    recording: Recording | xr.DataArray,
    window: Interval = (-8, 22),
    *,
    baseline: Interval | None = (-np.inf, 0),
    events: pd.DataFrame | None = None,
) -> xr.DataArray:
    """Average the `epochs` of each trial type.

    Parameters
    ----------
    recording
        A recording, or any array with ``time`` together with ``events``.
    window
        In s from the onset, both ends included.
    baseline
        The interval, in s, whose mean is subtracted from each epoch; None subtracts nothing.
    events
        In place of the recording's own.

    Returns
    -------
    xarray.DataArray
        Over ``trial_type, ..., time``. The coordinate ``trials`` counts the epochs of each type,
        and ``channel_trials`` those that were averaged in each channel.

    Examples
    --------
    >>> import dotkit as dk
    >>> evoked = dk.fnirs.block_average(dk.fnirs.preprocess(dk.fnirs.example()), window=(-5, 20))
    >>> evoked.trials.item()
    20
    """
    trials = _select_trials(recording, window, baseline, events)
    names, counts = np.unique(trials.trial_types, return_counts=True)
    sums, valid_counts = np.zeros((2, len(names), *trials.data.shape[:-1], len(trials.lags)))
    for index, onset in zip(np.searchsorted(names, trials.trial_types), trials.onsets, strict=True):
        is_valid = np.isfinite(epoch := trials.extract_epoch(onset))
        sums[index] += np.where(is_valid, epoch, 0)
        valid_counts[index] += is_valid
    coords: dict[str, Any] = {"trial_type": names, "trials": ("trial_type", counts)}
    if "channel" in trials.data.dims:
        by_channel = np.moveaxis(valid_counts, 1 + trials.data.dims.index("channel"), 1)
        channel_counts = by_channel.reshape(*by_channel.shape[:2], -1).min(axis=2).astype(int)
        coords["channel_trials"] = (("trial_type", "channel"), channel_counts)
    with np.errstate(invalid="ignore"):
        return trials.build_array(sums / valid_counts, "block_average", "trial_type", coords)


@dataclass(frozen=True)
class _TrialSelection:
    data: xr.DataArray
    onsets: np.ndarray
    trial_types: np.ndarray
    lags: np.ndarray
    is_baseline: np.ndarray
    source: Recording | xr.DataArray
    parameters: dict

    def extract_epoch(self, onset: float) -> np.ndarray:
        time = self.data.indexes["time"].to_numpy()
        samples = _find_window(time, onset, self.lags)
        epoch = interpolate_samples(
            self.data.values[..., samples], time[samples], onset + self.lags
        )
        epoch[np.isnan(epoch).any(axis=-1)] = np.nan
        if self.is_baseline.any():
            epoch -= epoch[..., self.is_baseline].mean(axis=-1, keepdims=True)
        return epoch

    def build_array(self, values: np.ndarray, step: str, dim: str, coords: dict) -> xr.DataArray:
        coords = (
            get_coords_without(self.data, "time")
            | coords
            | {"time": ("time", self.lags, {"units": "s"})}
        )
        array = xr.DataArray(
            values, coords, (dim, *self.data.dims), self.data.name, self.data.attrs
        )
        return add_provenance(array, step, self.source, **self.parameters)


def _select_trials(
    source: Recording | xr.DataArray,
    window: Interval,
    baseline: Interval | None,
    events: pd.DataFrame | None,
) -> _TrialSelection:
    with prefix_error_source(source.name if isinstance(source, Recording) else ""):
        source = drop_excluded_channels(source) if isinstance(source, Recording) else source
        data = interpolate_brief_faults(source).transpose(..., "time").compute()
        time = require_times(data)
        if events is None and isinstance(source, Recording):
            events = source.events
        if events is None or (events := build_event_table(events)).empty:
            raise InputError(
                "There are no events to average around. Add stimulus markers to the file, or "
                "give the recording a table of events with an onset column in s."
            )
        lags = _compute_lags(window, time)
        is_baseline = np.zeros(len(lags), bool)
        if baseline is not None:
            is_baseline = is_within(lags, baseline)
            if not is_baseline.any():
                raise InputError(
                    f"The window {window} holds no sample of the baseline {baseline}. Start the "
                    "window earlier, or pass another baseline or None."
                )
        events = events.drop_duplicates(["onset", "trial_type"])
        onsets = events["onset"].to_numpy()
        is_usable = _is_recorded_throughout(time, onsets + lags[0], onsets + lags[-1])
        causes = []
        if not is_usable.all():
            causes.append(
                f"{format_list(f'{onset:g}' for onset in onsets[~is_usable])} s: the window of "
                f"{window[0]:g} to {window[1]:g} s passes a gap or an end of the recording "
                f"({time[0]:g} to {time[-1]:g} s)"
            )
        if (is_bad := is_usable & _is_mostly_bad(data.values, time, onsets, lags)).any():
            causes.append(
                f"{format_list(f'{onset:g}' for onset in onsets[is_bad])} s: the window overlaps a "
                "bad span in most channels"
            )
        is_usable &= ~is_bad
        description = "; and at ".join(causes)
        if not is_usable.any():
            raise InputError(
                f"No event can be used. They are at {description}. Shorten the window."
            )
    if not is_usable.all():
        emit_warning(f"Left out {(~is_usable).sum()} of {len(is_usable)} events, at {description}.")
    baseline_range = lags[is_baseline][[0, -1]] if is_baseline.any() else None
    return _TrialSelection(
        data,
        onsets[is_usable],
        events["trial_type"].to_numpy(str)[is_usable],
        lags,
        is_baseline,
        source,
        {"window": window, "baseline": baseline_range},
    )


def _compute_lags(window: Interval, time: np.ndarray) -> np.ndarray:
    if np.shape(window) != (2,) or not -np.inf < window[0] < window[1] < np.inf:
        raise InputError(f"window must be (start, end) in s with start < end, got {window!r}.")
    rate = estimate_sampling_rate(time)
    if window[1] - window[0] > len(time) / rate:
        raise InputError(
            f"window must be shorter than the recording, {len(time) / rate:.3g} s, got "
            f"{window[1] - window[0]:g} s."
        )
    first = np.ceil((window[0] - TIME_TOLERANCE_S) * rate)
    last = np.floor((window[1] + TIME_TOLERANCE_S) * rate)
    if last < first:
        raise InputError(f"window must hold a sample at {rate:.3g} Hz, got {window}.")
    # Rounded, so that a label such as 5.0 can be selected and runs at one rate share labels.
    return (np.arange(first, last + 1) / rate).round(6) + 0.0


def _find_window(time: np.ndarray, onset: float, lags: np.ndarray) -> slice:
    """Return the samples from which an epoch is interpolated."""
    first, last = np.searchsorted(
        time, onset + lags[[0, -1]] + [TIME_TOLERANCE_S, -TIME_TOLERANCE_S]
    )
    return slice(max(first - 1, 0), last + 1)


def _is_mostly_bad(
    values: np.ndarray, time: np.ndarray, onsets: np.ndarray, lags: np.ndarray
) -> np.ndarray:
    """Return True for the epochs that are NaN in over half of the series that have any epoch."""
    is_bad = np.array(
        [np.isnan(values[..., _find_window(time, t, lags)].sum(axis=-1)).ravel() for t in onsets]
    )
    is_usable = ~is_bad.all(axis=0)
    return is_bad[:, is_usable].sum(axis=1) > (is_usable.sum() or -1) / 2


def _is_recorded_throughout(time: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    breaks = np.flatnonzero(find_gaps(time) & (np.diff(time) > MAX_INTERPOLATED_S))
    segment_starts, segment_ends = time[np.r_[0, breaks + 1]], time[np.r_[breaks, -1]]
    segment = np.searchsorted(segment_starts, starts + TIME_TOLERANCE_S) - 1
    return (segment >= 0) & (ends <= segment_ends[segment] + TIME_TOLERANCE_S)
