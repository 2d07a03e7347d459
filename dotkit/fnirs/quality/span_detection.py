"""Detection of missing, dark, saturated and shifted samples, and statistics of the others."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import fft, ndimage

from dotkit.core.chunking import split_range
from dotkit.core.parallel import limit_blas_threads, thread_map
from dotkit.fnirs.bad_spans import find_runs, mask_samples
from dotkit.fnirs.quality import level_shifts
from dotkit.fnirs.recording import Recording
from dotkit.fnirs.signals.missing_samples import interpolate_missing

# The index is the code of a sample in `Screening.codes`.
REASONS = ("", "marked as bad", "missing", "dark", "saturated", "constant", "spike", "level shift")
_MARKED, _MISSING, _DARK, _SATURATED, _CONSTANT, _SPIKE, _LEVEL_SHIFT = range(1, len(REASONS))

_MAX_LEVEL_RATIO = 10.0  # Light that differs from the channel's level by more is dark, or a spike.
_LEVEL_PERCENTILE = 90
_CEILING_TOLERANCE = 1e-4  # The noise of a saturated detector, as a fraction of its level.
_MIN_CLIPPED_S, _MIN_CLIPPED_SAMPLES = 0.25, 3
_CLIPPED_PULSE_INTERVAL_S = 2.0
_MIN_CONSTANT_S, _MIN_CONSTANT_SAMPLES = 2.0, 20
_MIN_REVERSALS_PER_S, _MIN_REVERSALS_PER_SAMPLE = 0.5, 0.2
_DRIFT_CUTOFF_HZ = 0.01
_MIN_CHANNELS_PER_CHUNK = 4


@dataclass(frozen=True)
class Screening:
    """Each sample's index into `REASONS`, and statistics of the samples whose index is 0.

    ``codes`` has shape (channel, time), and the others (channel, series). ``residual_std`` is the
    SD in optical density without drift and level shifts; it is NaN for other kinds of data,
    and if shifts were not detected.
    """

    codes: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    residual_std: np.ndarray

    def mask_samples(self, recording: Recording, block: xr.DataArray) -> xr.DataArray:
        """Return some channels of the recording's data with NaN at their bad samples."""
        rows = recording.data.indexes["channel"].get_indexer(block.indexes["channel"])
        return mask_samples(block, self.codes[rows] > 0)

    def to_spans(self, recording: Recording, channel_mask: np.ndarray) -> pd.DataFrame:
        """Return the recording's bad spans, and those detected in the selected channels."""
        time, channels = recording.data["time"].values, recording.data["channel"].values
        rows = np.flatnonzero(channel_mask & (self.codes.max(axis=1) > _MARKED))
        tables = [recording.bad_spans]
        for code in range(_MISSING, len(REASONS)) if len(rows) else ():
            indices, starts, stops = find_runs(self.codes[rows] == code)
            if len(indices):
                spans = {"onset": time[starts], "duration": time[stops - 1] - time[starts]}
                spans |= {"channel": channels[rows[indices]], "reason": REASONS[code]}
                tables.append(pd.DataFrame(spans))
        return pd.concat(tables) if len(tables) > 1 else recording.bad_spans


def screen_samples(recording: Recording, *, detect_shifts: bool = True) -> Screening:
    """Classify every sample. A fault at one wavelength applies to the whole channel."""
    values = recording.data.values
    values, rate = values.reshape(len(values), -1, values.shape[-1]), recording.rate
    codes = recording.bad_mask.values.view(np.uint8)
    statistics = np.empty((3, *values.shape[:2]))

    def screen_chunk(chunk: slice) -> None:
        with np.errstate(all="ignore"):
            statistics[:, chunk] = _screen_channels(
                np.array(values[chunk], float), codes[chunk], recording.kind, rate, detect_shifts
            )

    with limit_blas_threads():
        list(
            thread_map(
                screen_chunk,
                split_range(len(values), values[0].size, min_items=_MIN_CHANNELS_PER_CHUNK),
            )
        )
    return Screening(codes, *statistics)


def _screen_channels(
    values: np.ndarray, codes: np.ndarray, kind: str, rate: float, detect_shifts: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill ``codes`` and overwrite ``values``; return the statistics of `Screening`."""
    is_intensity = kind == "intensity"
    for index in np.flatnonzero(_needs_screening(values, is_intensity, rate) | codes.any(axis=1)):
        for series in values[index]:
            _classify_samples(series, codes[index], is_intensity, rate)
        if not codes[index].all():  # Otherwise the statistics describe the bad samples.
            values[index][:, codes[index] > 0] = np.nan
    mean, std = _compute_moments(values, codes)
    if kind not in ("intensity", "optical_density") or not detect_shifts:
        return mean, std, np.full(mean.shape, np.nan)

    density = np.log(values, out=values) if is_intensity else values
    bin_width = level_shifts.get_bin_width(rate)
    levels = level_shifts.compute_bin_means(density, bin_width)
    if (is_shift := level_shifts.find_level_shifts(levels)).any():
        is_shift = is_shift.repeat(bin_width, axis=1)[:, : codes.shape[1]]
        codes[is_shift & (codes == 0)] = _LEVEL_SHIFT
        np.copyto(density, np.nan, where=is_shift[:, None])
        level_shifts.remove_level_shifts(density, rate, level_shifts.MIN_SHIFT)
        levels = level_shifts.compute_bin_means(density, bin_width)
    density -= _fit_drift(levels, rate / bin_width).repeat(bin_width, axis=2)[..., : codes.shape[1]]
    return mean, std, _compute_moments(density, codes)[1]


def _needs_screening(values: np.ndarray, is_intensity: bool, rate: float) -> np.ndarray:
    """Return False for the channels that a few reductions prove to be free of bad samples."""
    minimum, maximum = values.min(axis=2), values.max(axis=2)
    is_suspect = ~np.isfinite(maximum - minimum)
    repeat_count = np.count_nonzero(values[..., 1:] == values[..., :-1], axis=2)
    is_suspect |= repeat_count >= max(_MIN_CONSTANT_SAMPLES, _MIN_CONSTANT_S * rate) - 1
    if is_intensity:
        at_ceiling = values >= (1 - _CEILING_TOLERANCE) * maximum[..., None]
        is_suspect |= np.count_nonzero(at_ceiling, axis=2) >= max(_MIN_CLIPPED_SAMPLES, rate)
        is_suspect |= (minimum <= 0) | (_MAX_LEVEL_RATIO * minimum < maximum)
    return is_suspect.any(axis=1)


def _classify_samples(
    series: np.ndarray, codes: np.ndarray, is_intensity: bool, rate: float
) -> None:
    """Give each bad sample of one series its code, unless it has one."""

    def assign_code(mask: np.ndarray, code: int) -> None:
        codes[mask & (codes == 0)] = code

    assign_code(~np.isfinite(series), _MISSING)
    if is_intensity:
        assign_code(series <= 0, _DARK)
    if not (is_valid := codes == 0).any():
        return
    if is_intensity:
        level = np.percentile(series[is_valid], _LEVEL_PERCENTILE)
        assign_code(series < level / _MAX_LEVEL_RATIO, _DARK)
        assign_code(series > level * _MAX_LEVEL_RATIO, _SPIKE)
    steps = np.diff(series[is_valid])
    steps = steps[steps != 0]
    min_reversal_rate = min(_MIN_REVERSALS_PER_SAMPLE, _MIN_REVERSALS_PER_S / rate)
    if np.count_nonzero(steps[1:] * steps[:-1] < 0) <= min_reversal_rate * len(steps):
        return  # Without noise, as in a simulation, a constant stretch is a valid baseline.

    run_lengths = np.diff(np.flatnonzero(np.r_[True, series[1:] != series[:-1], True]))
    hold_length = np.median(run_lengths)  # Over 1 for coarse quantisation or repeated samples.
    if is_intensity:
        at_ceiling = series >= (1 - _CEILING_TOLERANCE) * series[codes == 0].max(initial=0)
        _, starts, stops = find_runs((at_ceiling & (codes == 0))[None])
        min_length = max(_MIN_CLIPPED_SAMPLES * hold_length, _MIN_CLIPPED_S * rate)
        if (stops - starts).sum() >= rate and (stops - starts).max() >= min_length:
            # Between clipped heartbeats, only the troughs remain, which would bias the level.
            width = round(_CLIPPED_PULSE_INTERVAL_S * rate) | 1
            dilated = ndimage.maximum_filter1d(at_ceiling, width)
            assign_code(ndimage.minimum_filter1d(dilated, width), _SATURATED)
    min_length = max(_MIN_CONSTANT_SAMPLES * hold_length, _MIN_CONSTANT_S * rate)
    assign_code((run_lengths >= min_length).repeat(run_lengths), _CONSTANT)


def _compute_moments(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_bad = ((codes > 0) & ~codes.all(axis=1, keepdims=True))[:, None]
    counts = values.shape[2] - np.count_nonzero(is_bad, axis=2)
    has_bad = is_bad.any()
    mean = (np.where(is_bad, 0, values) if has_bad else values).sum(axis=2) / counts
    deviations = values - mean[..., None]
    if has_bad:
        np.copyto(deviations, 0, where=is_bad)
    return mean, np.sqrt(np.vecdot(deviations, deviations) / counts)


def _fit_drift(levels: np.ndarray, bin_rate: float) -> np.ndarray:
    """Return the linear trend plus the cosines under the drift's cutoff frequency."""
    bin_count = levels.shape[-1]
    if bin_count < 3:
        return np.zeros(levels.shape)
    series = interpolate_missing(levels.reshape(-1, bin_count), bin_rate)
    basis = np.linalg.qr(np.vander(np.linspace(-1, 1, bin_count), 2))[0]
    trend = series @ basis @ basis.T
    spectrum = fft.dct(series - trend)
    spectrum[:, 1 + int(2 * bin_count * _DRIFT_CUTOFF_HZ / bin_rate) :] = 0
    return (trend + fft.idct(spectrum)).reshape(levels.shape)
