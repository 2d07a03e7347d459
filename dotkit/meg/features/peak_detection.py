"""Group averages of trials, and peak detection by local quadratic regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_in_range, require_positive
from dotkit.core.xarray_utils import (
    build_variable,
    get_coords_without,
    require_dims,
    require_finite,
)

# A common fine grid prevents different sampling rates from appearing as a site effect.
_POINTS_PER_WIDTH = 10
_DEGREE = 2
_MIN_SNR = 2.0
_SECOND_PEAK_FRACTION = 0.9


@dataclass(frozen=True)
class Deflection:
    """The definition of an evoked peak.

    Parameters
    ----------
    name
        Label in the ``deflection`` coordinate.
    window
        Search window, in s.
    polarity
        -1 or 1, in the dipole's sign convention.
    width
        SD, in s, of the Gaussian weights of the local quadratic fit. It should be somewhat smaller
        than the width of the peak.
    """

    name: str
    window: tuple[float, float]
    polarity: int
    width: float = 0.002


N20M = Deflection("N20m", (0.015, 0.028), -1)
P35M = Deflection("P35m", (0.027, 0.046), 1, width=0.003)


def group_averages(
    trials: xr.DataArray,
    size: int = 5,
    *,
    variant: Literal["default", "original"] = "default",
    resamples: int = 150,
    seed: int = 0,
) -> xr.DataArray:
    """Average random groups of trials.

    Parameters
    ----------
    trials
        Data with a ``trial`` dimension, as from `project`.
    size
        Number of trials in a group.
    variant
        The default uses each trial at most once, so the averages are independent. "original" draws
        overlapping groups as Ou et al. (2007) did, which overstates precision.
    resamples
        Number of groups for "original".
    seed
        Random seed.

    Returns
    -------
    xarray.DataArray
        The averages, with the dimension ``group`` in place of ``trial``.
    """
    require_dims(trials, "trial", name="trials")
    require_choice("variant", variant, ("default", "original"))
    count, rng = trials.sizes["trial"], np.random.default_rng(seed)
    require_in_range("size", size, 1, count, units="trials")
    if variant == "default":
        members = rng.permutation(count)[: count - count % size].reshape(-1, size)
    else:
        require_positive("resamples", resamples)
        members = np.array([rng.choice(count, size, replace=False) for _ in range(resamples)])
    groups = trials.isel(trial=xr.Variable(("group", "member"), members))
    averages = groups.mean("member", skipna=False, keep_attrs=True)
    return add_provenance(
        averages.assign_coords(group=np.arange(len(members))),
        "group_averages",
        size=size,
        variant=variant,
        seed=seed,
    )


def find_peaks(
    courses: xr.DataArray, deflections: Sequence[Deflection] = (N20M, P35M)
) -> xr.Dataset:
    """Find the latency and amplitude of each deflection, with sub-sample precision.

    Parameters
    ----------
    courses
        Time courses with a ``time`` dimension in s.
    deflections
        The peaks to find.

    Returns
    -------
    xarray.Dataset
        ``latency`` in s and ``size``, with the dimension ``deflection`` in place of ``time``.
        ``doubt`` is empty for a clear peak, or gives the reason why it is ``doubtful``: "edge" (no
        local maximum in the window; both values are NaN), "weak" (under twice the baseline noise)
        or "rival" (a second peak is nearly as high).
    """
    require_dims(courses, "time", name="courses")
    require_finite(courses, "courses")
    courses = courses.transpose(..., "time")
    times, values = courses["time"].values, courses.values.reshape(-1, courses.sizes["time"])
    results = zip(*(_detect_peaks(values, times, item) for item in deflections), strict=True)
    dims, shape = ("deflection", *courses.dims[:-1]), (len(deflections), *courses.shape[:-1])
    latency, size, flag_reason = (np.reshape(item, shape) for item in results)
    coords = get_coords_without(courses, "time")
    peaks = xr.Dataset(
        {
            "latency": build_variable(dims, latency, "latency", "s"),
            "size": build_variable(dims, size, "size", courses.attrs.get("units", "1")),
            "doubtful": build_variable(dims, flag_reason != "", "the peak is doubtful"),
            "doubt": build_variable(dims, flag_reason, "why the peak is doubtful"),
        },
        coords | {"deflection": [item.name for item in deflections]},
    )
    return add_provenance(peaks, "find_peaks", courses)


def _detect_peaks(
    values: np.ndarray, times: np.ndarray, deflection: Deflection
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    start, end = deflection.window
    require_choice("polarity", deflection.polarity, (-1, 1))
    if not times[0] <= start < end <= times[-1]:
        raise InputError(
            f"{deflection.name}'s window must lie within the data, {times[0]:g} to "
            f"{times[-1]:g} s, got {start:g} to {end:g} s."
        )
    width = max(deflection.width, float(np.diff(times).max()))
    grid = np.linspace(start, end, 3 + int(_POINTS_PER_WIDTH * (end - start) / width))
    curves = deflection.polarity * values @ _build_smoothing_matrix(grid, times, width).T
    before, middle, after = curves[:, :-2], curves[:, 1:-1], curves[:, 2:]
    local_maxima = np.where((middle > before) & (middle >= after), middle, -np.inf)
    rows, best = np.arange(len(curves)), local_maxima.argmax(axis=1)
    has_no_peak = ~np.isfinite(local_maxima[rows, best])
    a, b, c = (
        np.where(has_no_peak, np.nan, values_array[rows, best])
        for values_array in (before, middle, after)
    )
    shift = (a - c) / (2 * (a - 2 * b + c))
    size = b - (a - c) * shift / 4

    local_maxima[rows, best] = -np.inf
    baseline_times = times[times < -2 * width]
    noise = (
        np.sqrt(np.mean((values @ _build_smoothing_matrix(baseline_times, times, width).T) ** 2))
        if len(baseline_times)
        else 0
    )
    causes = [
        has_no_peak,
        size <= _MIN_SNR * noise,
        local_maxima.max(axis=1) > _SECOND_PEAK_FRACTION * size,
    ]
    flag_reason = np.select(causes, ["edge", "weak", "rival"], "")
    return grid[best + 1] + shift * (grid[1] - grid[0]), size, flag_reason


def _build_smoothing_matrix(query_times: np.ndarray, times: np.ndarray, width: float) -> np.ndarray:
    """Return local quadratic regression weights, which preserve peak heights."""
    lags = (times - query_times[:, None]) / width
    powers = lags[..., None] ** np.arange(_DEGREE + 1)
    weighted = powers.mT * np.exp(-(lags**2) / 2)[:, None]
    return np.linalg.solve(weighted @ powers, weighted)[:, 0]
