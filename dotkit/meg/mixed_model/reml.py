"""Restricted maximum likelihood (REML) estimation of variance components."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from dotkit.meg.mixed_model.design import NONE, Design
from dotkit.meg.mixed_model.henderson_equations import allocate_workspace, factorise_equations

_NEARLY_ZERO = 1e-30


@dataclass(frozen=True)
class Estimate:
    """In the data's units. The last variance is the residual's.

    ``slope`` is the estimate and standard error per unit of the covariate, if there is one.
    """

    variances: np.ndarray
    mean: float
    mean_se: float
    criterion: float
    slope: tuple[float, float] | None


def estimate_reml(design: Design) -> Estimate:
    """Minimise -2 log likelihood over each effect's SD relative to the residual's."""
    cells, work = design.cells, allocate_workspace(design.cells)
    degrees_of_freedom = cells.counts.sum() - np.sum(cells.effect_of == NONE)
    levels = cells.levels * (np.arange(len(cells.levels)) != cells.cell_effect)

    def compute_profiled_criterion(relative_sds: np.ndarray) -> tuple[float, float]:
        ratios = np.r_[relative_sds**2 + _NEARLY_ZERO, 1]
        residual = (factorise_equations(cells, ratios, work) + cells.within) / degrees_of_freedom
        determinant = (
            np.log(cells.counts / work.weights).sum()
            + levels @ np.log(ratios[:-1])
            + np.log(work.precisions).sum()
            + 2 * np.log(work.lower.diagonal()).sum()
        )
        criterion = (
            determinant + degrees_of_freedom * (1 + np.log(2 * np.pi * residual))
            if residual > 0
            else np.inf
        )
        return np.nan_to_num(criterion, nan=np.inf), residual

    noise = cells.within / max(cells.counts.sum() - len(cells.counts), 1) or 0.5
    relative_sds = np.full(len(levels), np.sqrt(max(1 - noise, 0.1) / noise / len(levels)))
    # A simplex can collapse early, so a second one starts where the first stopped.
    for _ in range(2):
        options = {"xatol": 1e-8 * relative_sds.max(), "fatol": np.inf, "maxfev": 20_000}
        simplex = np.vstack([relative_sds, relative_sds + np.diag(0.2 * relative_sds + 0.05)])
        solution = minimize(
            lambda x: compute_profiled_criterion(x)[0],
            relative_sds,
            method="Nelder-Mead",
            options=options | {"initial_simplex": simplex},
        )
        relative_sds = np.abs(solution.x)
    for effect in range(len(relative_sds)):
        constrained = np.where(np.arange(len(relative_sds)) == effect, 0, relative_sds)
        if compute_profiled_criterion(constrained)[0] <= solution.fun + 1e-8:
            relative_sds = constrained
    criterion, residual = compute_profiled_criterion(relative_sds)

    def estimate_contrast(contrast: np.ndarray) -> tuple[float, float]:
        weights = design.scale * np.linalg.solve(np.tril(work.lower), contrast)
        return float(weights @ work.solved), float(np.sqrt(residual * weights @ weights))

    # With a fixed factor, the mean is that of its levels; the first is the reference.
    is_flat, level_count = cells.effect_of == NONE, len(design.fixed_levels)
    mean, mean_se = estimate_contrast(np.r_[is_flat[:-1] / (level_count or np.inf), 1])
    criterion += 2 * degrees_of_freedom * np.log(design.scale)
    slope = None
    if design.covariate_sd is not None:
        slope = estimate_contrast(np.r_[is_flat[:-1] / design.covariate_sd, 0])
        criterion += 2 * np.log(design.covariate_sd)
    variances = np.r_[relative_sds**2, 1] * residual * design.scale**2
    return Estimate(variances, design.offset + mean, mean_se, criterion, slope)
