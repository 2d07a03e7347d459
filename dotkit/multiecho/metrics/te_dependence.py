"""TE-dependence metrics of ICA components: kappa, rho and the F statistics of their maps."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import align_labels, build_variable, get_coords_along
from dotkit.geometry.volume.voxel_grid import get_voxel_indices
from dotkit.multiecho.masking import compute_echo_means
from dotkit.multiecho.metrics.spatial_clusters import (
    SPATIAL_METRICS,
    ClusterFilter,
    compute_spatial_metrics,
)
from dotkit.multiecho.regression import (
    apply_pseudo_inverse,
    build_design_matrix,
    fit_coefficients,
    regress_out,
)
from dotkit.multiecho.time_series import (
    MIN_METRIC_ECHO_COUNT,
    align_voxels,
    compute_moments,
    find_metric_voxels,
    get_steady_index,
    make_component_names,
    order_dims,
    sort_echoes,
)

F_CAP = 500.0


def compute_f_threshold(echo_count: int, p_value: float) -> float:
    """Return the critical F value of a one-parameter model of ``echo_count`` echoes."""
    return float(special.stdtrit(echo_count - 1, p_value / 2) ** 2)


def require_three_echoes(count: int) -> None:
    """Raise InputError if there are too few echoes to distinguish the R2* and S0 models."""
    if count < MIN_METRIC_ECHO_COUNT:
        raise InputError(
            f"Denoising needs three echoes, and there are {count}. Two can still be fitted and "
            "combined, with fit_only=True."
        )


def component_metrics(
    echoes: xr.DataArray,
    combined: xr.DataArray,
    mixing: xr.DataArray,
    *,
    independent_echoes: int | None = None,
    spatial: bool = True,
) -> xr.Dataset:
    """Compute kappa, rho and the spatial metrics of each component.

    Each component's sign is chosen so that its map has a positive skew.

    Parameters
    ----------
    echoes
        Signal with dimensions (echo, time, voxel).
    combined
        Output of `combine`, with dimensions (time, voxel).
    mixing
        Time courses with dimensions (time, component).
    independent_echoes
        Effective number of echoes, if neighbouring echoes are correlated (as in EPTI).
    spatial
        Whether to compute the cluster-based metrics, which the decision trees need.

    Returns
    -------
    xarray.Dataset
        ``kappa``, ``rho``, ``varex`` (%) and the other metrics (component); the signed ``mixing``;
        the maps ``amplitude`` and ``weight`` (component, voxel); and ``echo_change`` (component,
        echo), the signal change in % in the component's strongest voxels.
    """
    combined, echoes = order_dims(combined, "time", "voxel"), sort_echoes(echoes)
    echoes = align_voxels(echoes, combined, "run")
    echoes = align_labels(echoes, combined, "time", names=("run", "combined series"))
    effective_echo_count = min(
        len(echoes), len(echoes) if independent_echoes is None else independent_echoes
    )
    require_three_echoes(effective_echo_count)
    if "good_echoes" not in combined.coords:
        raise InputError("combined must have a good_echoes coordinate. Compute it with combine.")
    time_courses, steady = build_design_matrix(mixing, combined), get_steady_index(combined)
    if not len(voxels := find_metric_voxels(combined)):
        raise InputError("No non-constant voxel has three good echoes. Check the mask.")
    sd = compute_moments(combined)[1]
    amplitude = fit_coefficients(time_courses, combined.values, steady)
    weight = amplitude / np.where(sd > 0, sd, np.inf)
    metric_weights = weight.take(voxels, axis=1)
    centred = metric_weights - metric_weights.mean(axis=1, keepdims=True)
    sign = np.where(np.vecdot(centred * centred, centred) < 0, -1, 1).astype(np.int8)
    del centred
    for array in (time_courses.T, amplitude, weight, metric_weights):
        array *= sign[:, None]

    f_r2, f_s0, change = _fit_models(echoes, combined, time_courses, weight, effective_echo_count)
    f_r2, f_s0 = f_r2.take(voxels, axis=1), f_s0.take(voxels, axis=1)
    power = metric_weights**2
    total = power.sum(axis=1, dtype=float)
    variance = (power * sd[voxels] ** 2).sum(axis=1, dtype=float)
    kappa, rho = ((power * f).sum(axis=1, dtype=float) / total for f in (f_r2, f_s0))
    names = mixing.coords.get("component")
    result = xr.Dataset(
        {
            "kappa": build_variable("component", kappa, "kappa"),
            "rho": build_variable("component", rho, "rho"),
            "varex": build_variable(
                "component", 100 * variance / variance.sum(), "variance explained", "%"
            ),
            "normalised_varex": build_variable(
                "component", 100 * total / total.sum(), "normalised variance explained", "%"
            ),
            "sign": build_variable("component", sign, "sign given to the time course"),
            "mixing": build_variable(("time", "component"), time_courses, "time course"),
            "amplitude": build_variable(("component", "voxel"), amplitude, "amplitude", "a.u."),
            "weight": build_variable(("component", "voxel"), weight, "standardised amplitude"),
            "echo_change": build_variable(
                ("component", "echo"), 100 * change, "signal change", "%"
            ),
        },
        get_coords_along(combined, "time", "voxel")
        | get_coords_along(echoes, "echo")
        | {"component": make_component_names(len(sign)) if names is None else names.values},
    )
    if spatial:
        clusters, f05 = (
            ClusterFilter(get_voxel_indices(combined)[:, voxels]),
            compute_f_threshold(effective_echo_count, 0.05),
        )
        rows = [
            compute_spatial_metrics(
                clusters, metric_weights[k], amplitude[k, voxels], f_r2[k], f_s0[k], f05
            )
            for k in range(len(sign))
        ]
        columns = dict(zip(SPATIAL_METRICS, map(np.array, zip(*rows, strict=True)), strict=True))
        result.update(
            {k: build_variable("component", columns[k], SPATIAL_METRICS[k]) for k in columns}
        )
        score = compute_rank_score(columns | {"kappa": kappa})
        result["d_table_score"] = build_variable("component", score, "mean rank (low is BOLD-like)")
    return add_provenance(
        result, "component_metrics", combined, mixing, independent_echoes=effective_echo_count
    )


def compute_rank_score(
    metrics: Mapping[str, np.ndarray], among: ArrayLike | None = None
) -> np.ndarray:
    """Return tedana's d_table_score, the mean of five ranks within ``among``; NaN elsewhere."""
    is_selected = np.ones(len(metrics["kappa"]), bool) if among is None else np.asarray(among)

    def compute_rank(name: str) -> np.ndarray:
        values = metrics[name][is_selected]
        return (values[:, None] > values).sum(1) + ((values[:, None] == values).sum(1) + 1) / 2

    reversed_rank_sum = sum(
        is_selected.sum() - compute_rank(k)
        for k in ("kappa", "dice_FT2", "signal_noise_t", "countsigFT2")
    )
    score = np.full(len(is_selected), np.nan)
    score[is_selected] = (reversed_rank_sum + compute_rank("countnoise")) / 5
    return score


def external_fit(components: xr.Dataset, regressors: ArrayLike, name: str) -> xr.Dataset:
    """Test each component's time course against external regressors, with an F test.

    Parameters
    ----------
    components
        Output of `component_metrics`, `classify` or `denoise`.
    regressors
        One row for each volume, such as motion parameters or a task regressor.
    name
        Prefix of the new variables.

    Returns
    -------
    xarray.Dataset
        ``components`` with ``<name>_r2`` and ``<name>_p`` (component), for use in a `Rule`.
    """
    table = np.asarray(regressors, float)
    if len(table) != components.sizes["time"] or not np.isfinite(table).all():
        raise InputError(
            f"regressors must have {components.sizes['time']} rows without NaN, got shape "
            f"{table.shape}."
        )
    steady = get_steady_index(components)
    time_courses = components["mixing"].transpose("time", "component").values[steady]
    model = np.column_stack([np.ones(len(table)), table])[steady]
    explained = np.clip(
        1 - regress_out(time_courses, model).var(axis=0) / time_courses.var(axis=0), 0, 1
    )
    rank = np.linalg.matrix_rank(model)
    p = special.betainc((len(model) - rank) / 2, (rank - 1) / 2, 1 - explained)
    return components.assign(
        {
            f"{name}_r2": build_variable("component", explained, f"share explained by {name}"),
            f"{name}_p": build_variable("component", p, f"p of the fit by {name}"),
        }
    )


def _fit_models(
    echoes: xr.DataArray,
    combined: xr.DataArray,
    time_courses: np.ndarray,
    weight: np.ndarray,
    effective_echo_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the F maps (component, voxel) of the R2* and S0 models, and each echo's change."""
    count, steady = combined["good_echoes"].values, get_steady_index(combined)
    is_usable = np.arange(len(echoes))[:, None] < count
    means = np.where(is_usable, compute_echo_means(echoes), 0)
    means /= (scale := means.max())
    models = np.array([means * echoes["echo_time"].values[:, None], means])
    models /= np.maximum(np.linalg.norm(models, axis=1, keepdims=True), 1e-30)
    degrees_of_freedom = (np.minimum(count, effective_echo_count) - 1).astype(np.float32)
    f, signal = np.empty((2, *weight.shape), np.float32), echoes.values
    change, norm = np.zeros((2, len(weight), len(echoes)))
    inverse = np.linalg.pinv(time_courses[steady]) / scale

    def fit_chunk(chunk: slice | np.ndarray, dtype: type) -> np.ndarray:
        cast_inverse: np.ndarray = inverse.astype(dtype)
        slopes = np.array(
            [apply_pseudo_inverse(cast_inverse, echo[:, chunk][steady]) for echo in signal]
        )
        slopes *= is_usable[:, None, chunk]
        for model, out in zip(models[:, :, None, chunk].astype(dtype), f, strict=True):
            projection = (slopes * model).sum(axis=0)
            # The explicit residual keeps its precision where the fit is nearly perfect.
            residuals = slopes - projection * model
            error = np.maximum(np.einsum("ekv,ekv->kv", residuals, residuals), 1e-30)
            out[:, chunk] = np.minimum(degrees_of_freedom[chunk] * projection**2 / error, F_CAP)
        return slopes

    for chunk in split_range(len(count), len(time_courses)):
        slopes = fit_chunk(chunk, np.float32)
        voxel_weights = np.square(np.maximum(weight[:, chunk], 0) ** 2) * is_usable[-1, chunk]
        change += np.vecdot(slopes, voxel_weights).T
        norm += voxel_weights @ means[:, chunk].T
    # Rounding must not decide whether a voxel is significant.
    f05 = compute_f_threshold(effective_echo_count, 0.05)
    fit_chunk(
        np.flatnonzero(((f > 0.9999 * f05) & (f < 1.0001 * f05)).any(axis=(0, 1))), np.float64
    )
    return f[0], f[1], change / np.maximum(norm, 1e-30)
