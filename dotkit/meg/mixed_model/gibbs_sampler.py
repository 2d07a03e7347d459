"""Blocked Gibbs sampling of variance components."""

from dataclasses import dataclass

import numpy as np

from dotkit.core.kernels import compiled_fastmath
from dotkit.core.parallel import thread_map
from dotkit.meg.mixed_model.design import NONE, Cells, Design
from dotkit.meg.mixed_model.henderson_equations import (
    Workspace,
    allocate_workspace,
    factorise_equations,
)

# Each SD is half-t with these degrees of freedom, and the data's SD as its scale.
_HALF_T_DEGREES = 3.0
_GAMMA_SHAPE = _GAMMA_RATE = 0.01
_GAMMA_MEAN_VARIANCE = 1e4
_OPERATIONS_PER_CALL = 2e7


@dataclass(frozen=True)
class Draws:
    """Over (chain, draw, ...), in the data's units.

    ``flat`` holds each fixed level's difference from the first, and then the first one's mean;
    or the slope per SD of the covariate, and then the mean at the covariate's mean.
    """

    variances: np.ndarray
    flat: np.ndarray


def sample_posterior(
    design: Design, prior: str, chains: int, draws: int, burn_in: int, seed: int
) -> Draws:
    """Run independent chains from overdispersed initial values."""
    cells = design.cells
    is_gamma = prior == "gamma"
    rate = _GAMMA_RATE / design.scale**2 if is_gamma else 0.0
    centre = (
        -design.offset / design.scale,
        design.scale**2 / _GAMMA_MEAN_VARIANCE if is_gamma else 0.0,
    )
    # The kernel returns periodically, so that KeyboardInterrupt is handled.
    cost = 20 * cells.columns.size + len(cells.effect_of) ** 3 / 20
    stride = max(1, int(_OPERATIONS_PER_CALL / cost))

    def run_chain(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        variances = np.empty((burn_in + draws, len(cells.levels) + 1))
        flat = np.empty((len(variances), np.sum(cells.effect_of == NONE)))
        state, work = rng.lognormal(-1.5, 1, variances.shape[1]), allocate_workspace(cells)
        for start in range(0, len(variances), stride):
            chunk = slice(start, start + stride)
            _run_sweeps(cells, work, rng, state, rate, *centre, variances[chunk], flat[chunk])
        return variances[burn_in:], flat[burn_in:]

    streams = np.random.default_rng(seed).spawn(chains)
    variances, flat = map(np.array, zip(*thread_map(run_chain, streams, "Chains"), strict=True))
    flat *= design.scale
    flat[..., -1] += design.offset
    return Draws(variances * design.scale**2, flat)


@compiled_fastmath
def _run_sweeps(
    cells: Cells,
    work: Workspace,
    rng: np.random.Generator,
    variances: np.ndarray,
    gamma_rate: float,
    prior_mean: float,
    prior_precision: float,
    variance_draws: np.ndarray,
    flat_draws: np.ndarray,
) -> None:
    """Draw all effects jointly, then each variance. ``gamma_rate=0`` selects the half-t prior."""
    counts, means, starts, columns = cells.counts, cells.means, cells.starts, cells.columns
    weights, precisions, lower, solved = work.weights, work.precisions, work.lower, work.solved
    effect_count, size, row_count = len(cells.levels), len(solved), counts.sum()
    dense, squares = np.empty(size), np.empty(effect_count + 1)
    residuals, contributions = np.empty(len(counts)), np.empty((effect_count, len(counts)))
    for draw in range(len(variance_draws)):
        factorise_equations(cells, variances, work)
        # The mean is the last unknown, so its prior changes only the factor's corner.
        corner = np.sqrt(lower[-1, -1] ** 2 + prior_precision)
        solved[-1] = (solved[-1] * lower[-1, -1] + prior_precision * prior_mean) / corner
        lower[-1, -1] = corner
        for i in range(size):
            dense[i] = solved[i] + rng.standard_normal()
        for e in range(effect_count):
            squares[e] = 0.0
        squares[effect_count] = cells.within
        for i in range(size - 1, -1, -1):
            dense[i] /= lower[i, i]
            for k in range(i):
                dense[k] -= lower[i, k] * dense[i]
            if cells.effect_of[i] != NONE:
                squares[cells.effect_of[i]] += dense[i] ** 2

        for level in range(len(precisions)):
            summed, shift = 0.0, 0.0
            for cell in range(starts[level], starts[level + 1]):
                residuals[cell] = means[cell]
                for a in range(columns.shape[1]):
                    i = columns[cell, a]
                    if i != NONE:
                        residuals[cell] -= dense[i] * cells.loadings[cell, a]
                        if cells.effect_of[i] != NONE:
                            contributions[cells.effect_of[i], cell] = dense[i]
                summed += weights[cell] * residuals[cell]
            if cells.absorbed_effect != NONE:
                precision = precisions[level]
                shift = (summed + np.sqrt(precision) * rng.standard_normal()) / precision
                squares[cells.absorbed_effect] += shift**2
            for cell in range(starts[level], starts[level + 1]):
                residuals[cell] -= shift
                if cells.absorbed_effect != NONE:
                    contributions[cells.absorbed_effect, cell] = shift
                if cells.cell_effect != NONE:
                    shrinkage = variances[cells.cell_effect] * weights[cell]
                    sd = np.sqrt(shrinkage * variances[-1] / counts[cell])
                    contributions[cells.cell_effect, cell] = cell_draw = (
                        shrinkage * residuals[cell] + sd * rng.standard_normal()
                    )
                    residuals[cell] -= cell_draw
                    squares[cells.cell_effect] += cell_draw**2
                squares[effect_count] += counts[cell] * residuals[cell] ** 2

        for e in range(effect_count + 1):
            shape, rate = _GAMMA_SHAPE, gamma_rate
            if not gamma_rate:
                # Half-t as an inverse Gamma whose rate is itself random (Huang and Wand 2013).
                shape = _HALF_T_DEGREES / 2
                rate = rng.standard_gamma(shape + 0.5) / (1 / variances[e] + 1 / _HALF_T_DEGREES)
            shape += (cells.levels[e] if e < effect_count else row_count) / 2
            variances[e] = (rate + squares[e] / 2) / rng.standard_gamma(shape)
        for i in range(flat_draws.shape[1]):
            flat_draws[draw, i] = dense[size - flat_draws.shape[1] + i]
        if not gamma_rate:
            _rescale_effects(rng, variances, contributions, residuals, counts)
        for e in range(effect_count + 1):
            variance_draws[draw, e] = variances[e]


@compiled_fastmath
def _rescale_effects(
    rng: np.random.Generator,
    variances: np.ndarray,
    contributions: np.ndarray,
    residuals: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Rescale each effect with its SD (parameter expansion), so that small variances mix."""
    for e in range(len(contributions)):
        # Half-t as a normal whose precision is itself random.
        precision = (
            2 * rng.standard_gamma((_HALF_T_DEGREES + 1) / 2) / (_HALF_T_DEGREES + variances[e])
        )
        precision, weighted_sum = precision * variances[e], 0.0
        for cell in range(len(counts)):
            weighted = counts[cell] / variances[-1] * contributions[e, cell]
            precision += weighted * contributions[e, cell]
            weighted_sum += weighted * (residuals[cell] + contributions[e, cell])
        scale_factor = (weighted_sum + np.sqrt(precision) * rng.standard_normal()) / precision
        variances[e] *= scale_factor**2
        for cell in range(len(counts)):
            residuals[cell] += (1 - scale_factor) * contributions[e, cell]
