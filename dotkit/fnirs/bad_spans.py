"""Bad spans: intervals that no analysis may use, as a table and as a sample mask."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.intervals import TIME_TOLERANCE_S

_COLUMN_TYPES = {"onset": float, "duration": float, "channel": str, "reason": str}
_COLUMN_DEFAULTS: dict[str, Any] = {"duration": 0.0, "channel": "", "reason": "marked as bad"}
_EMPTY_TABLE = pd.DataFrame(columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)


def build_span_table(spans: pd.DataFrame | Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Return ``onset``, ``duration``, ``channel`` and ``reason``, sorted by onset."""
    table = _EMPTY_TABLE if spans is None else pd.DataFrame(spans)
    if not len(table):
        return _EMPTY_TABLE.copy(deep=False)
    if "onset" not in table or set(table) - set(_COLUMN_TYPES):
        raise InputError(
            "bad_spans must have the column onset, and optionally duration, channel and reason, "
            f"got {format_list(table)}."
        )
    columns: dict[str, Any] = {}
    for name, dtype in _COLUMN_TYPES.items():
        values = table[name].to_numpy(object) if name in table else np.full(len(table), None)
        values = np.where(pd.isna(values), _COLUMN_DEFAULTS.get(name, np.nan), values)
        try:
            columns[name] = values.astype(dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"bad_spans must have a numeric {name}: {error}.") from error
    onsets, durations = columns["onset"], columns["duration"]
    if (is_invalid := ~(np.isfinite(onsets) & (durations >= 0))).any():
        raise InputError(
            "bad_spans must have finite onsets and non-negative durations, "
            f"got onset={onsets[is_invalid][0]:g}, duration={durations[is_invalid][0]:g}."
        )
    rows: np.ndarray = np.rec.fromarrays([*columns.values()])
    first_indices = np.sort(np.unique_all(rows).indices)
    order = first_indices[np.argsort(onsets[first_indices], kind="stable")]
    return pd.DataFrame({name: values[order] for name, values in columns.items()})


def build_span_mask(spans: pd.DataFrame, channels: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return a mask of shape (channel, time) that is True at the samples in ``spans``."""
    mask = np.zeros((len(channels), len(time)), bool)
    if spans.empty:
        return mask
    onsets = spans["onset"].to_numpy()
    ends = onsets + spans["duration"].to_numpy()
    starts = np.searchsorted(time, onsets - TIME_TOLERANCE_S)
    stops = np.searchsorted(time, ends + TIME_TOLERANCE_S)
    # A span that lies between two samples covers the nearer one.
    is_between = (starts == stops) & (starts > 0) & (starts < len(time))
    starts[is_between] = np.searchsorted((time[1:] + time[:-1]) / 2, onsets[is_between])
    stops[is_between] = starts[is_between] + 1
    rows: dict[str, int | slice] = {"": slice(None), **{c: i for i, c in enumerate(channels)}}
    for channel, start, stop in zip(spans["channel"].tolist(), starts, stops, strict=True):
        if channel in rows:
            mask[rows[channel], start:stop] = True
    return mask


def mask_samples(data: xr.DataArray, mask: np.ndarray) -> xr.DataArray:
    """Return data over ``channel, ..., time`` with NaN where a (channel, time) mask is True."""
    if not mask.any():
        return data
    mask = np.expand_dims(mask, tuple(range(1, data.ndim - 1)))
    return data.copy(deep=False, data=np.where(mask, np.nan, data.values))


def find_runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, start and exclusive stop index of each run of True in a 2-D mask."""
    padded = np.zeros((len(mask), mask.shape[1] + 2), bool)
    padded[:, 1:-1] = mask
    flat = padded.ravel()
    rows, edges = np.divmod(np.flatnonzero(flat[1:] != flat[:-1]), padded.shape[1])
    return rows[::2], edges[::2], edges[1::2]


def expand_runs(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the run's index and the sample's index, for each sample of each run."""
    lengths = stops - starts
    run_indices = np.repeat(np.arange(len(starts)), lengths)
    return run_indices, np.arange(len(run_indices)) + (stops - lengths.cumsum())[run_indices]


def convert_mask_to_spans(
    mask: np.ndarray, channels: Sequence[str] | np.ndarray, time: np.ndarray, reason: str
) -> pd.DataFrame:
    """Return one span for each run of True in a mask of shape (channel, time).

    A channel name of "" stands for all channels.
    """
    rows, starts, stops = find_runs(mask)
    return build_span_table(
        {
            "onset": time[starts],
            "duration": time[stops - 1] - time[starts],
            "channel": np.asarray(channels)[rows],
            "reason": reason,
        }
    )
