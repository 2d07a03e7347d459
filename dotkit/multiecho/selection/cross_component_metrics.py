"""Cross-component metrics, which a decision tree computes from the undecided components."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dotkit.multiecho.metrics.te_dependence import compute_rank_score
from dotkit.multiecho.selection.elbows import elbow, kappa_elbow, rho_elbow

Metrics = Mapping[str, Any]


def _compute_median_varex(metrics: Metrics, undecided: np.ndarray) -> Metrics:
    return {"median_varex": np.median(metrics["varex"])}


def _compute_elbows(metrics: Metrics, undecided: np.ndarray, liberal: bool = True) -> Metrics:
    echo_count = metrics["independent_echoes"]
    return {
        "kappa_elbow": kappa_elbow(metrics["kappa"], echo_count),
        "rho_elbow": rho_elbow(metrics["rho"], undecided, echo_count, liberal=liberal),
    }


def _compute_cumulative_varex(metrics: Metrics, undecided: np.ndarray) -> Metrics:
    order = np.argsort(metrics["varex"], kind="stable")
    total = np.empty(len(order))
    total[order] = np.cumsum((metrics["varex"] * undecided)[order])
    return {"cumulative_varex": total}


def _find_core(metrics: Metrics, undecided: np.ndarray) -> Metrics:
    """Find the provisional accepts (high kappa, low rho, no variance outlier) and their ranges."""
    kappa, varex, volume_count = metrics["kappa"], metrics["varex"], metrics["volumes"]
    is_high_kappa = kappa > elbow(kappa)
    max_gap = np.median(varex[is_high_kappa]) if is_high_kappa.any() else np.inf
    typical = undecided.copy()
    for _ in range(3):
        descending = np.flatnonzero(typical)[np.argsort(-varex[typical])]
        typical[descending[:-1][-np.diff(varex[descending]) >= max_gap]] = False
    elbows = _compute_elbows(metrics, typical, liberal=False)
    core = typical & (kappa >= elbows["kappa_elbow"]) & (metrics["rho"] <= elbows["rho_elbow"])
    result = {**elbows, "core": core, "core_size": core.sum()}
    if core.sum() < 2:
        return result
    rate = np.ptp(kappa[core]) / max(np.ptp(varex[core]), 1e-12)
    return result | {
        "varex_upper": np.percentile(varex[core], 90),
        "varex_lower": np.percentile(varex[core], 25),
        "extend_factor": 3
        if volume_count < 90
        else 2 + (volume_count - 90) / 20
        if volume_count < 110
        else 2,
        "varex_kappa_ratio": rate * varex / kappa,
    }


def _count_outside_core(metrics: Metrics, undecided: np.ndarray) -> Metrics:
    return {"outside_core": (undecided & ~metrics["core"]).sum()}


def _compute_new_rank(metrics: Metrics, undecided: np.ndarray) -> Metrics:
    is_high_kappa = undecided & (metrics["kappa"] > metrics["kappa_elbow"])
    accept_estimate = (
        is_high_kappa.sum() + (is_high_kappa & (metrics["rho"] < metrics["rho_elbow"])).sum()
    ) // 2
    return {"new_rank": compute_rank_score(metrics, undecided), "guess": accept_estimate}


def _compute_varex_new_lower(metrics: Metrics, undecided: np.ndarray) -> Metrics:
    largest = np.sort(metrics["varex"][undecided])[::-1][: max(metrics["guess"], 1)]
    return {"varex_new_lower": np.percentile(largest, 25)}


def _compute_guard_ratio(metrics: Metrics, undecided: np.ndarray) -> Metrics:
    """The kappa / rho above which a component is TE-dependent, for these echo times.

    The coefficient of variation of the echo times is the tangent of the angle between the S0 and
    R2* models. As it falls, kappa / rho of a pure BOLD source approaches 1, so no constant serves.
    """
    return {"guard_ratio": 1 + np.std(metrics["echo_times"]) / np.mean(metrics["echo_times"])}


MEASURES: dict[str, Callable[[Metrics, np.ndarray], Metrics]] = {
    "median": _compute_median_varex,
    "guard_ratio": _compute_guard_ratio,
    "liberal_elbows": _compute_elbows,
    "cumulative_varex": _compute_cumulative_varex,
    "core": _find_core,
    "outside_core": _count_outside_core,
    "new_rank": _compute_new_rank,
    "varex_new_lower": _compute_varex_new_lower,
}
