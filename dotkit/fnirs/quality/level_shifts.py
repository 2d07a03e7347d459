"""Abrupt, lasting changes of the light level, as when an optode slips: detection and removal."""

import numpy as np
from scipy import ndimage

from dotkit.fnirs.bad_spans import expand_runs, find_runs
from dotkit.fnirs.signals.missing_samples import (
    MAX_INTERPOLATED_S,
    compute_span_levels,
    interpolate_missing,
)

# In optical density. A strong haemodynamic response changes by 0.03 over several seconds.
MIN_SHIFT = 0.15
_MIN_UNSETTLED_CHANGE = 0.1
_MIN_BIN_STEP = 0.025
_MIN_EXCURSION = 0.7  # A transient that halves or doubles the light is not a measurement.
_BIN_S = 1.0  # About one heartbeat, so that the pulse cancels in a bin's mean.
_LEVEL_BINS = 2
_LASTING_BINS = 30  # A change that reverts within half of this is a transient.
_OUTLIER_SD = 5.0
_MAD_TO_SD = 1.4826


def get_bin_width(sampling_rate: float) -> int:
    """Return the number of samples in one bin of `compute_bin_means`."""
    return max(1, round(_BIN_S * sampling_rate))


def compute_bin_means(series: np.ndarray, bin_width: int) -> np.ndarray:
    """Return the mean of the finite samples in each bin of the last axis; NaN for an empty bin."""
    starts = np.arange(0, series.shape[-1], bin_width)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(series, starts, axis=-1) / np.diff(starts, append=series.shape[-1])
        if np.isfinite(means).all():
            return means
        is_finite = np.isfinite(series)
        sums = np.add.reduceat(np.where(is_finite, series, 0), starts, axis=-1)
        return sums / np.add.reduceat(is_finite, starts, axis=-1, dtype=int)


def find_level_shifts(levels: np.ndarray) -> np.ndarray:
    """Return True for the bins in which a channel's light moves to a new level, at any wavelength.

    ``levels`` is optical density of shape (channel, wavelength, bin), with NaN in bad bins. Abrupt
    changes next to bad bins or to an end of the run count too: the light has not settled.
    """
    is_bad = np.isnan(levels).any(axis=1)
    is_shift = np.zeros(is_bad.shape, bool)
    steps = np.abs(np.diff(levels))
    if levels.shape[2] <= 2 * _LEVEL_BINS or not (steps > _MIN_BIN_STEP).any():
        return is_shift
    middle = np.isfinite(steps).sum(axis=2, keepdims=True) // 2  # NaN sorts last.
    std = _MAD_TO_SD * np.take_along_axis(np.sort(steps), middle, axis=2)
    is_abrupt_step = (steps > np.maximum(_MIN_BIN_STEP, _OUTLIER_SD * std)).any(axis=1)
    is_abrupt = np.zeros(is_bad.shape, bool)
    is_abrupt[:, 1:] = is_abrupt_step
    is_abrupt[:, :-1] |= is_abrupt_step
    is_unstable = is_abrupt | is_bad
    is_unstable |= ndimage.binary_closing(is_unstable, np.ones((1, _LEVEL_BINS + 1)))
    rows, starts, stops = runs = find_runs(is_unstable)
    if not len(rows):
        return is_shift

    levels = interpolate_missing(levels.reshape(-1, levels.shape[2]), 1 / _BIN_S).reshape(
        levels.shape
    )
    before, after = compute_span_levels(levels, runs, _LEVEL_BINS)
    run, bins = expand_runs(starts, stops)
    excursions = np.zeros(len(rows))
    np.fmax.at(excursions, run, np.abs(levels[rows[run], :, bins] - before[run]).max(axis=1))
    has_bad, has_abrupt = (
        np.bincount(run, mask[rows[run], bins]) > 0 for mask in (is_bad, is_abrupt)
    )
    is_unsettled = (starts == 0) | (stops == is_bad.shape[1]) | has_bad
    is_marked = excursions > np.where(is_unsettled, _MIN_UNSETTLED_CHANGE, _MIN_EXCURSION)
    for index in np.flatnonzero((np.abs(after - before) > MIN_SHIFT).any(axis=1) & ~is_marked):
        channel, start, stop = levels[rows[index]], starts[index], stops[index]
        earlier = np.median(channel[:, max(0, start - _LASTING_BINS) : start], axis=1)
        later = np.median(channel[:, stop : stop + _LASTING_BINS], axis=1)
        step = after[index] - before[index]
        is_marked[index] = (
            np.minimum(abs(step), np.sign(step) * (later - earlier)).max() > MIN_SHIFT
        )
    is_shift[rows[run], bins] = (is_marked & has_abrupt)[run]
    return is_shift


def remove_level_shifts(series: np.ndarray, sampling_rate: float, min_shift: float) -> None:
    """Subtract, in place, the steps across runs of NaN in an array of (channel, wavelength, time).

    A step is removed if it exceeds ``min_shift``, or is an outlier among the changes over the same
    lag. It is then removed at every wavelength: a step left at one wavelength would unmix as a step
    in haemoglobin.
    """
    rows, starts, stops = find_runs(np.isnan(series).any(axis=1))
    is_inner = (starts > 0) & (stops < series.shape[2])
    is_inner &= stops - starts > round(MAX_INTERPOLATED_S * sampling_rate)
    rows, starts, stops = runs = rows[is_inner], starts[is_inner], stops[is_inner]
    bin_width = get_bin_width(sampling_rate)
    before, after = compute_span_levels(series, runs, _LEVEL_BINS * bin_width)
    for row in np.unique(rows):
        levels = compute_bin_means(series[row], bin_width)
        levels, in_row = levels[:, np.isfinite(levels).all(axis=0)], rows == row
        steps = (after - before)[in_row].T
        lags = np.minimum((stops - starts)[in_row] // bin_width + _LEVEL_BINS, levels.shape[1] // 4)
        thresholds = np.full(steps.shape, min_shift)
        for lag in np.unique(lags[lags > 0]):
            std = _MAD_TO_SD * np.median(np.abs(levels[:, lag:] - levels[:, :-lag]), axis=1)
            thresholds[:, lags == lag] = np.minimum(min_shift, _OUTLIER_SD * std)[:, None]
        if (is_shift := (np.abs(steps) > thresholds).any(axis=0)).any():
            offsets = np.zeros(series.shape[1:])
            offsets[:, stops[in_row]] = steps * is_shift
            offsets = offsets.cumsum(axis=1)
            series[row] -= offsets - offsets.mean(axis=1, keepdims=True)
