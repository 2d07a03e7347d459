"""Temporal derivative distribution repair (TDDR; Fishburn et al. 2019)."""

from functools import partial

import numpy as np
import xarray as xr

from dotkit.core.kernels import compiled
from dotkit.core.provenance import add_provenance
from dotkit.fnirs.signals.chunked_apply import apply_to_series
from dotkit.fnirs.signals.missing_samples import apply_to_finite
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times

_CUTOFF_HZ = 0.5  # The pulse would inflate the derivative's variance and mask the motion.
_TUKEY_CONSTANT, _MAD_TO_SD = 4.685, 1.4826
_MAX_ITERATIONS, _TOLERANCE = 50, 1.5e-8


def tddr(data: xr.DataArray) -> xr.DataArray:
    """Correct motion by temporal derivative distribution repair (TDDR).

    It removes spikes and baseline shifts by down-weighting outliers of the temporal derivative, and
    has no parameters. It also attenuates a response that is large relative to the noise.

    Parameters
    ----------
    data
        Unfiltered optical density or haemoglobin, with a ``time`` dimension in s. NaN marks a
        missing sample, and stays NaN.

    Returns
    -------
    xarray.DataArray
        With the dimensions and units of ``data``.

    References
    ----------
    Fishburn et al. (2019).
    """
    rate = estimate_sampling_rate(require_times(data))

    def repair_series(series: np.ndarray) -> np.ndarray:
        slow = np.array(series, order="C")
        if rate > 2 * _CUTOFF_HZ:
            _apply_low_pass(slow, np.tan(np.pi * _CUTOFF_HZ / rate))
        fast, derivatives = series - slow, np.diff(slow)
        _integrate_robustly(derivatives, np.sort(derivatives), slow)
        slow += fast
        slow += series.mean(axis=1, keepdims=True)
        return slow

    with np.errstate(invalid="ignore"):
        return add_provenance(
            apply_to_series(partial(apply_to_finite, repair_series, sampling_rate=rate), data),
            "tddr",
            motion="tddr",
        )


@compiled(fastmath={"contract"})
def _apply_low_pass(series: np.ndarray, warped: float) -> None:
    """A third-order Butterworth filter, forwards and backwards from rest, in place."""
    gain, pole = warped / (1 + warped), (warped - 1) / (warped + 1)
    norm = 1 + warped + warped**2
    b, a1, a2 = warped**2 / norm, 2 * (warped**2 - 1) / norm, (1 - warped + warped**2) / norm
    for row in series:
        for direction in (1, -1):
            samples = row[::direction]
            x1 = u1 = u2 = y1 = y2 = samples[0]
            for t in range(len(samples)):
                u = gain * (samples[t] + x1) - pole * u1
                y = b * (u + 2 * u1 + u2) - a2 * y2 - a1 * y1
                x1, u2, u1, y2, y1 = samples[t], u1, u, y1, y
                samples[t] = y


@compiled
def _integrate_robustly(derivatives: np.ndarray, sorted_steps: np.ndarray, out: np.ndarray) -> None:
    """Integrate each row's derivatives under Tukey's weights, to a series of mean zero."""
    for row in range(len(derivatives)):
        centre, previous, inverse_scale = sorted_steps[row].mean(), np.inf, 0.0
        weight_centre = centre
        for iteration in range(1, _MAX_ITERATIONS + 1):
            median_deviation = _compute_median_deviation(sorted_steps[row], centre)
            if not median_deviation > 0:
                break
            weight_centre, inverse_scale = (
                centre,
                1 / (_TUKEY_CONSTANT * _MAD_TO_SD * median_deviation),
            )
            has_converged = abs(centre - previous) < _TOLERANCE * max(abs(centre), abs(previous))
            if has_converged or iteration == _MAX_ITERATIONS:
                break
            previous, centre = (
                centre,
                _compute_weighted_mean(sorted_steps[row], centre, inverse_scale),
            )
        level = out[row, 0] = 0.0
        for t in range(derivatives.shape[1]):
            derivative = derivatives[row, t]
            level += _compute_biweight((derivative - weight_centre) * inverse_scale) * (
                derivative - centre
            )
            out[row, t + 1] = level
        mean = out[row].mean()
        for t in range(out.shape[1]):  # Assigning to a slice takes two seconds to compile.
            out[row, t] -= mean


@compiled(inline="always")
def _compute_biweight(scaled: float) -> float:
    inside = max(1 - scaled * scaled, 0.0)
    return inside * inside


@compiled(fastmath=True)
def _compute_weighted_mean(values: np.ndarray, centre: float, inverse_scale: float) -> float:
    total = weights = 0.0
    for k in range(len(values)):
        weight = _compute_biweight((values[k] - centre) * inverse_scale)
        total += weight * values[k]
        weights += weight
    return total / weights


@compiled
def _compute_median_deviation(sorted_steps: np.ndarray, centre: float) -> float:
    """Return the median absolute deviation of sorted values from ``centre``, by bisection."""
    total = 0.0
    for count in ((len(sorted_steps) + 1) // 2, len(sorted_steps) // 2 + 1):
        low, high = 0, len(sorted_steps) - count
        while low < high:
            middle = (low + high) // 2
            if centre - sorted_steps[middle] > sorted_steps[middle + count] - centre:
                low = middle + 1
            else:
                high = middle
        total += max(centre - sorted_steps[low], sorted_steps[low + count - 1] - centre)
    return total / 2
