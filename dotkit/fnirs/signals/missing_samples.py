"""Time series with missing samples: arrays of shape (series, time) in which NaN marks them."""

from collections.abc import Callable

import numpy as np

from dotkit.fnirs.bad_spans import expand_runs, find_runs

type SeriesFunction = Callable[[np.ndarray], np.ndarray]

# Haemodynamics are slow enough for a straight line to stand in for a gap of this length.
MAX_INTERPOLATED_S = 1.0


def find_incomplete_rows(series: np.ndarray) -> np.ndarray:
    """Return the indices of the rows that hold a sample that is not finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.flatnonzero(~np.isfinite(series.sum(axis=1)))


def compute_span_levels(
    series: np.ndarray, runs: tuple[np.ndarray, np.ndarray, np.ndarray], width: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the finite samples within ``width`` before and after each run.

    ``series`` has shape (row, ..., time), and ``runs`` come from `find_runs`. The results have
    shape (run, ...). A run at an end of its row has the same level on both sides.
    """
    rows, starts, stops = runs
    offsets, length = np.arange(np.max(width, initial=1)), series.shape[-1]
    indices = np.stack([starts[:, None] - 1 - offsets, stops[:, None] + offsets])
    is_inside = (indices >= 0) & (indices < length) & (offsets < np.reshape(width, (-1, 1)))
    values = np.moveaxis(series, -1, 1)[rows[:, None], indices.clip(0, length - 1)]
    is_used = np.isfinite(values) & np.expand_dims(is_inside, tuple(range(3, values.ndim)))
    with np.errstate(invalid="ignore"):
        before, after = values.sum(axis=2, where=is_used) / is_used.sum(axis=2)
    return np.where(np.isnan(before), after, before), np.where(np.isnan(after), before, after)


def interpolate_missing(series: np.ndarray, sampling_rate: float) -> np.ndarray:
    """Return the series with a straight line across each run of missing samples.

    The line joins local means, so that the noise of one sample does not extend over a long run.
    A row without a finite sample stays NaN, and complete input is returned without a copy.
    """
    if not len(find_incomplete_rows(series)):
        return series
    rows, starts, stops = runs = find_runs(~np.isfinite(series))
    width = np.minimum(stops - starts, max(1, round(MAX_INTERPOLATED_S * sampling_rate)))
    before, after = compute_span_levels(series, runs, width)
    run, samples = expand_runs(starts, stops)
    fraction = (samples - starts[run] + 1) / (stops - starts + 1)[run]
    series = series.copy()
    series[rows[run], samples] = before[run] + fraction * (after - before)[run]
    return series


def select_long_runs(mask: np.ndarray, sampling_rate: float) -> np.ndarray:
    """Return the 2-D mask without its runs that are short enough to interpolate."""
    rows, starts, stops = find_runs(mask)
    is_long = stops - starts > max(1, round(MAX_INTERPOLATED_S * sampling_rate))
    result = np.zeros_like(mask)
    run, samples = expand_runs(starts[is_long], stops[is_long])
    result[rows[is_long][run], samples] = True
    return result


def apply_to_interpolated(
    function: SeriesFunction, series: np.ndarray, sampling_rate: float
) -> np.ndarray:
    """Apply a linear filter across missing samples, which stay NaN in the result."""
    interpolated = interpolate_missing(series, sampling_rate)
    result = function(interpolated)
    return result if interpolated is series else np.where(np.isfinite(series), result, np.nan)


def apply_to_finite(
    function: SeriesFunction, series: np.ndarray, sampling_rate: float
) -> np.ndarray:
    """Apply a nonlinear correction so that no long run of missing samples enters its statistics.

    Short runs are interpolated. Long ones are cut out, with the step across each, which is restored
    afterwards. Missing samples stay NaN in the result.
    """
    if not len(find_incomplete_rows(series)):
        return function(series)
    is_missing = ~np.isfinite(series)
    is_cut = select_long_runs(is_missing, sampling_rate)
    rows, _, stops = runs = find_runs(is_cut)
    width = max(1, round(MAX_INTERPOLATED_S * sampling_rate))
    before, after = compute_span_levels(series, runs, width)
    offsets = np.zeros((len(series), series.shape[1] + 1))
    offsets[rows, stops] = after - before
    offsets = offsets[:, :-1].cumsum(axis=1)
    result = interpolate_missing(series - offsets, sampling_rate)
    lengths = series.shape[1] - np.count_nonzero(is_cut, axis=1)
    for length in np.unique(lengths[lengths > 1]):
        is_selected = (lengths == length)[:, None] & ~is_cut
        result[is_selected] = function(result[is_selected].reshape(-1, length)).ravel()
    result += offsets
    result[is_missing] = np.nan
    return result
