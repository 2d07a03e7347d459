"""Monoexponential T2* and S0 fits, ``S0 exp(-TE / T2*)``, and their root mean square error."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import build_variable, get_coords_along
from dotkit.multiecho.masking import adaptive_mask, compute_echo_means
from dotkit.multiecho.time_series import (
    align_voxels,
    get_steady_index,
    iterate_volumes,
    sort_echoes,
)

type FitMethod = Literal["loglinear", "nonlinear"]

METHODS = ("loglinear", "nonlinear")
T2STAR_LIMITS = (0.002, 0.5)
PERCENTILES = (0, 2, 25, 50, 75, 98, 100)
_MIN_RELATIVE_SIGNAL = 1e-4
_MAX_ITERATIONS = 50


def fit_decay(
    echoes: xr.DataArray,
    good_echoes: xr.DataArray | None = None,
    *,
    method: FitMethod = "loglinear",
    per_volume: bool = False,
    limits: tuple[float, float] = T2STAR_LIMITS,
    variant: Literal["default", "original"] = "default",
) -> xr.Dataset:
    """Fit T2* and S0 to each voxel's good echoes (at least two).

    Parameters
    ----------
    echoes
        Signal with dimensions (echo, time, voxel), at any intensity scale.
    good_echoes
        Output of `adaptive_mask`, which is called by default.
    method
        "loglinear" fits a line to the log signal; "nonlinear" is least squares on the signal.
    per_volume
        Whether to fit each volume separately.
    limits
        Range of T2* in s. A signal that does not decay gets the upper limit.
    variant
        "original" is tedana's fit. It uses ``ln(|S| + 1)``, which depends on the intensity scale,
        has no upper limit, and assigns 1 ms to a signal that does not decay.

    Returns
    -------
    xarray.Dataset
        ``t2star`` in s, ``s0``, and ``clipped`` (-1 or 1 at the lower or upper limit), with
        dimensions (voxel) or (time, voxel) and the coordinate ``good_echoes``. All are 0 in a
        voxel without a good echo.

    Examples
    --------
    >>> from dotkit import multiecho
    >>> fit = multiecho.fit_decay(multiecho.simulate((16, 18, 12), 20).echoes)
    >>> round(float(fit.t2star.median()), 2)
    0.04
    """
    require_choice("method", method, METHODS)
    require_choice("variant", variant, ("default", "original"))
    if not 0 < limits[0] < limits[1] <= 10:
        raise InputError(f"limits must satisfy 0 < lower < upper <= 10 (in s), got {limits}.")
    echoes = sort_echoes(echoes)
    adaptive = adaptive_mask(echoes) if good_echoes is None else good_echoes
    good_count, echo_times = (
        align_voxels(adaptive, echoes, "adaptive mask").values,
        echoes["echo_time"].values,
    )
    shape = (echoes.shape[1] if per_volume else 1, len(good_count))
    t2star, s0 = np.zeros((2, *shape), np.float32)
    clipped, fitted_voxels = np.zeros(shape, np.int8), np.flatnonzero(good_count)
    for row, (means, logs) in enumerate(
        _iterate_echo_statistics(echoes, per_volume, variant == "original")
    ):
        for chunk in split_range(len(fitted_voxels), 8 * len(echo_times)):
            voxels = fitted_voxels[chunk]
            t2star[row, voxels], s0[row, voxels], clipped[row, voxels] = _fit_voxels(
                echo_times,
                means[:, voxels],
                logs[:, voxels],
                good_count[voxels],
                method,
                limits,
                variant,
            )
    dims = ["time", "voxel"] if per_volume else ["voxel"]
    maps: dict[str, tuple[np.ndarray, str, str]] = {
        "t2star": (t2star, "T2*", "s"),
        "s0": (s0, "S0", "a.u."),
        "clipped": (clipped, "T2* clipped from below (-1) or above (1)", "1"),
    }
    result = xr.Dataset(
        {
            name: build_variable(dims, values if per_volume else values[0], long_name, units)
            for name, (values, long_name, units) in maps.items()
        },
        get_coords_along(echoes, *dims)
        | {"good_echoes": build_variable("voxel", good_count, "good echoes")},
    )
    mask_attrs = {
        key: value for key, value in adaptive.attrs.items() if key.startswith(("lost", "mask"))
    }
    return add_provenance(
        result,
        "fit_decay",
        echoes,
        adaptive,
        fit=method,
        t2star_limits=limits,
        variant=variant,
        **mask_attrs,
    )


def fit_error(echoes: xr.DataArray, fit: xr.Dataset) -> xr.Dataset:
    """Compute the root mean square error (RMSE) of a T2* fit.

    Only voxels with at least two good echoes are evaluated.

    Parameters
    ----------
    echoes
        Signal with dimensions (echo, time, voxel).
    fit
        Output of `fit_decay` for the whole run.

    Returns
    -------
    xarray.Dataset
        In signal units: ``rmse`` (voxel), the mean over the steady volumes; and ``rmse_mean``,
        ``rmse_std`` and ``rmse_percentile`` (time), which summarise the voxels of each volume.
    """
    echoes = sort_echoes(echoes)
    t2star, s0 = (align_voxels(fit[name], echoes, "fit") for name in ("t2star", "s0"))
    if "time" in t2star.dims:
        raise InputError("fit must have no time dimension. Call fit_decay with per_volume=False.")
    good_count, echo_times = t2star["good_echoes"].values, echoes["echo_time"].values[:, None]
    decay = np.exp(-echo_times / np.where(t2star.values > 0, t2star.values, 1))
    model = (s0.values * decay).astype(np.float32)
    is_used = (np.arange(len(echo_times))[:, None] < good_count) & (good_count >= 2)
    echo_weights = (is_used / np.maximum(good_count, 1)).astype(np.float32)
    steady = np.zeros(echoes.shape[1], bool)
    steady[get_steady_index(echoes)] = True
    total, summary = np.zeros(len(good_count)), np.zeros((len(steady), 2 + len(PERCENTILES)))
    unfitted_count = min(int((good_count < 2).sum()), len(good_count) - 1)
    ranks = np.array(PERCENTILES) / 100 * (len(good_count) - unfitted_count - 1)
    for index, volume in enumerate(iterate_volumes(echoes)):
        volume -= model
        error = np.sqrt(np.einsum("ev,ev->v", echo_weights, np.square(volume, out=volume)))
        if steady[index]:
            total += error
        error = np.sort(error)[
            unfitted_count:
        ]  # Voxels without a fit have no error, and sort first.
        low, high = error[np.floor(ranks).astype(int)], error[np.ceil(ranks).astype(int)]
        summary[index] = error.mean(), error.std(), *(low + ranks % 1 * (high - low))
    result = xr.Dataset(
        {
            "rmse": build_variable("voxel", total / steady.sum(), "fit error", "a.u."),
            "rmse_mean": build_variable("time", summary[:, 0], "mean fit error", "a.u."),
            "rmse_std": build_variable("time", summary[:, 1], "SD of the fit error", "a.u."),
            "rmse_percentile": build_variable(
                ("time", "percentile"), summary[:, 2:], "fit error", "a.u."
            ),
        },
        get_coords_along(echoes, "time", "voxel") | {"percentile": list(PERCENTILES)},
    )
    return add_provenance(result, "fit_error", echoes, fit)


def get_fit_echo_mask(echo_count: int, good_count: np.ndarray) -> np.ndarray:
    """Return an (echo, voxel) mask of the good echoes, with at least two in each voxel."""
    return np.arange(echo_count)[:, None] < np.maximum(good_count, 2)


def _iterate_echo_statistics(
    echoes: xr.DataArray, per_volume: bool, add_one: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each echo's mean and mean logarithm, the sufficient statistics of both fits."""

    def compute_logarithm(volume: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(np.abs(volume) + 1 if add_one else volume)

    if per_volume:
        yield from (
            (volume.astype(float), compute_logarithm(volume)) for volume in iterate_volumes(echoes)
        )
        return
    steady = set(np.arange(echoes.shape[1])[get_steady_index(echoes)])
    logs = np.zeros(echoes.shape[::2])
    for index, volume in enumerate(iterate_volumes(echoes)):
        if index in steady:
            logs += compute_logarithm(volume)
    yield np.nan_to_num(compute_echo_means(echoes), posinf=0, neginf=0), logs / len(steady)


def _fit_voxels(
    echo_times: np.ndarray,
    means: np.ndarray,
    logs: np.ndarray,
    good_count: np.ndarray,
    method: str,
    limits: tuple[float, float],
    variant: str,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    is_used, echo_times = get_fit_echo_mask(len(echo_times), good_count), echo_times[:, None]
    # A second echo beyond the adaptive mask, or a dummy volume, may be zero.
    floor = np.maximum(_MIN_RELATIVE_SIGNAL * means.max(axis=0), 1e-30)
    logs = np.where(np.isfinite(logs), logs, np.log(np.maximum(means, floor))) * is_used
    centre = (echo_times * is_used).sum(axis=0) / is_used.sum(axis=0)
    time_offset = (echo_times - centre) * is_used
    rate = -(time_offset * logs).sum(axis=0) / (time_offset**2).sum(axis=0)
    min_rate, max_rate = 1 / limits[1], 1 / limits[0]
    if method == "nonlinear":
        rate = _solve_gauss_newton(echo_times, means * is_used, is_used, rate, 2 * max_rate)
    if variant == "original":
        t2star, clipped = 1 / np.where(rate > 0, rate, 1000), -1 * (rate <= 0)
    else:
        clipped = 1 * (rate < min_rate) - (rate > max_rate)
        rate = np.clip(rate, min_rate, max_rate)
        t2star = 1 / rate
    if method == "loglinear":
        s0 = np.exp(logs.sum(axis=0) / is_used.sum(axis=0) + rate * centre)
    else:
        decay = np.exp(-echo_times * rate) * is_used
        s0 = (decay * means).sum(axis=0) / (decay**2).sum(axis=0)
    return t2star, np.minimum(s0, np.finfo(np.float32).max), clipped


def _solve_gauss_newton(
    echo_times: np.ndarray,
    means: np.ndarray,
    is_used: np.ndarray,
    start: np.ndarray,
    max_rate: float,
) -> np.ndarray:
    """Fit R2* by Gauss-Newton with variable projection: S0 has a closed form for each rate."""
    rate, time_offset, active = (
        np.clip(start, 0, max_rate),
        echo_times - echo_times[0],
        np.arange(len(start)),
    )
    for _ in range(_MAX_ITERATIONS):
        current_rate, signal = rate[active], means[:, active]
        decay = np.exp(-time_offset * current_rate) * is_used[:, active]
        power = (decay**2).sum(axis=0)
        jacobian = decay * ((time_offset * decay**2).sum(axis=0) / power - time_offset)
        curvature = (decay * signal).sum(axis=0) / power * (jacobian**2).sum(axis=0)
        step = (jacobian * signal).sum(axis=0) / np.where(curvature > 0, curvature, np.inf)
        rate[active] = np.clip(
            current_rate + np.clip(step, -current_rate / 2 - 5, current_rate + 5), 0, max_rate
        )
        active = active[np.abs(rate[active] - current_rate) > 1e-9 * (current_rate + 1)]
        if not len(active):
            break
    return rate
