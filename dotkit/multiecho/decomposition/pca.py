"""Principal component analysis (PCA) of the combined series, with model order selection."""

from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import build_variable, get_coords_along
from dotkit.geometry.volume.voxel_grid import get_voxel_indices
from dotkit.multiecho.decomposition import mapca
from dotkit.multiecho.metrics.te_dependence import F_CAP, component_metrics, compute_f_threshold
from dotkit.multiecho.selection.elbows import cautious_elbow, elbow
from dotkit.multiecho.time_series import (
    compute_moments,
    compute_z_scores,
    find_metric_voxels,
    get_steady_index,
    order_dims,
)

type ComponentChoice = Literal["auto", "aic", "kic", "mdl", "kundu", "kundu-stabilize"]

CHOICES = ("auto", *mapca.CRITERIA, "kundu", "kundu-stabilize")
MIN_VOLUME_COUNT = 10
MAX_VOLUME_COUNT = 10_000
_MIN_COMPONENT_COUNT = 5
_MIN_SIGNAL_FRACTION = 0.8


def pca(
    combined: xr.DataArray,
    components: ComponentChoice | int | float = "auto",
    *,
    echoes: xr.DataArray | None = None,
) -> xr.Dataset:
    """Compute the leading principal components of the z-scored series.

    Only voxels with at least three good echoes are used.

    Parameters
    ----------
    combined
        Output of `combine`, with dimensions (time, voxel).
    components
        A count; a fraction of the variance, below 1; a moving-average criterion ("aic", "kic" or
        "mdl"); selection by kappa and rho ("kundu" or "kundu-stabilize"); or "auto", which is AIC
        unless its count is implausible, and then falls back with a warning.
    echoes
        The run's echoes. Required for selection by kappa and rho.

    Returns
    -------
    xarray.Dataset
        The orthonormal ``course`` (time, principal), ``score`` (principal, voxel), the cumulative
        ``variance_share`` (count), and ``criterion_value`` (criterion, count) if it was computed.

    References
    ----------
    Li, Adali and Calhoun (2007), for the moving-average criteria.
    """
    combined = order_dims(combined, "time", "voxel")
    voxels, steady = find_metric_voxels(combined), get_steady_index(combined)
    scores = compute_z_scores(combined, voxels)
    volume_count = len(steady_scores := scores[steady])
    if not MIN_VOLUME_COUNT <= volume_count <= MAX_VOLUME_COUNT or len(voxels) <= volume_count:
        raise InputError(
            f"PCA needs {MIN_VOLUME_COUNT} to {MAX_VOLUME_COUNT:,} steady volumes and more voxels "
            f"than volumes, got {volume_count} volumes and {len(voxels)} non-constant voxels with "
            "three good echoes. Check the mask, or only fit the decay."
        )
    values, vectors = mapca.compute_eigenspectrum(steady_scores)
    rank = int((values > mapca.NULL_EIGENVALUE * values.mean()).sum())
    cumulative_variance = np.cumsum(values) / values.sum()
    result = xr.Dataset(
        {
            "variance_share": build_variable(
                "count", cumulative_variance[:-1], "share of the variance"
            )
        },
        get_coords_along(combined.isel(time=0, drop=True).isel(voxel=voxels), "voxel")
        | get_coords_along(combined, "time")
        | {"count": np.arange(1, volume_count)},
    )
    criterion, stride = str(components), None
    if not isinstance(components, str):
        selected = np.arange(_resolve_component_count(components, cumulative_variance, rank))
    elif components.startswith("kundu"):
        require_choice("components", components, CHOICES)
        if echoes is None:
            raise InputError(f"components={components!r} requires echoes=.")
        time_courses = np.zeros((len(scores), rank))
        time_courses[steady] = vectors[:, :rank]
        mixing = xr.DataArray(
            time_courses, get_coords_along(combined, "time"), ("time", "component")
        )
        metrics = component_metrics(echoes, combined, mixing, spatial=False)
        selected = _select_by_kappa_rho(metrics, cumulative_variance[:rank], components != "kundu")
    else:
        require_choice("components", components, CHOICES)
        grid_indices = get_voxel_indices(result)
        curves, stride = mapca.compute_mapca_criteria(steady_scores, values, vectors, grid_indices)
        result["criterion_value"] = build_variable(("criterion", "count"), curves, "criterion")
        result.coords["criterion"] = list(mapca.CRITERIA)
        counts = dict(zip(mapca.CRITERIA, map(mapca.find_first_minimum, curves), strict=True))
        result.attrs |= counts
        if components == "auto":
            criterion, counts["auto"] = _select_plausible_count(counts, values)
        selected = np.arange(min(counts[components], rank))

    patterns = vectors[:, selected].T.astype(np.float32) @ steady_scores
    # The time courses at excluded volumes are least-squares fits to the spatial patterns.
    time_courses, is_excluded = np.empty((len(scores), len(selected))), np.ones(len(scores), bool)
    time_courses[steady], is_excluded[steady] = vectors[:, selected], False
    if is_excluded.any():
        # Samples without signal are replaced by the voxel's mean (a z-score of 0).
        floor = _MIN_SIGNAL_FRACTION * compute_moments(combined)[0][voxels]
        usable = np.where(combined.values[is_excluded][:, voxels] > floor, scores[is_excluded], 0)
        time_courses[is_excluded] = np.linalg.solve(patterns @ patterns.T, patterns @ usable.T).T
    result["course"] = build_variable(("time", "principal"), time_courses, "time course")
    result["score"] = build_variable(("principal", "voxel"), patterns, "score")
    return add_provenance(
        result.assign_coords(principal=selected),
        "pca",
        combined,
        chosen_by=criterion,
        stride=stride,
    )


def _resolve_component_count(requested: float, cumulative_variance: np.ndarray, rank: int) -> int:
    if 0 < requested < 1:
        return min(int(np.searchsorted(cumulative_variance, requested)) + 1, rank)
    if not 1 <= requested <= rank or requested % 1:
        raise InputError(
            f"components must be a count up to the run's rank, {rank}, or a fraction of the "
            f"variance between 0 and 1, got {requested:g}."
        )
    return int(requested)


def _select_plausible_count(counts: dict[str, int], values: np.ndarray) -> tuple[str, int]:
    """Select the most liberal criterion that gives at most half as many components as volumes."""
    max_count = len(values) // 2
    min_count = min(_MIN_COMPONENT_COUNT, max_count)
    null_count = (
        int((values < 1e-2 * np.median(values)).sum()) - 1
    )  # Centring removes one dimension.
    name = next(
        (name for name, count in counts.items() if min_count <= count <= max_count), "eigenvalues"
    )
    count = counts.get(name) or int(np.clip((values > values.mean()).sum(), min_count, max_count))
    if name != "aic":
        cause = f" {null_count} temporal dimensions are empty, as after detrending." * (
            null_count > 0
        )
        rule = name.upper() if name in counts else "eigenvalues above their mean, within that range"
        emit_warning(
            f"AIC finds {counts['aic']} components in {len(values)} volumes, outside the plausible "
            f"{min_count} to {max_count}.{cause} Falling back to {count} components ({rule})."
        )
    return name, count


def _select_by_kappa_rho(
    metrics: xr.Dataset, cumulative_variance: np.ndarray, stabilise: bool
) -> np.ndarray:
    kappa, rho, variance = (metrics[name].values for name in ("kappa", "rho", "varex"))
    f05, f025 = (compute_f_threshold(metrics.attrs["independent_echoes"], p) for p in (0.05, 0.025))
    min_kappa = np.average(sorted([f05, elbow(kappa) / 2, f025]), weights=[10, 1, 1])
    min_rho = np.mean([f05, cautious_elbow(rho) / 2, f025])
    gaps = np.abs(np.diff(variance))
    half = len(gaps) // 2
    tail = variance[half + 1 + np.argmax(gaps[half:] >= (gaps.min() + gaps[half:].max()) / 2)]
    is_dropped = (kappa <= min_kappa) & (rho <= min_rho) & (variance <= elbow(variance))
    is_dropped |= (variance <= tail) | (np.maximum(kappa, rho) >= F_CAP * (1 - 1e-6))
    if stabilise:
        is_dropped |= (np.minimum(kappa, rho) <= f05) | (cumulative_variance >= 0.95)
    if (~is_dropped).sum() < 2:
        raise InputError('Kappa and rho leave fewer than two components. Use "auto" or a count.')
    return np.flatnonzero(~is_dropped)
