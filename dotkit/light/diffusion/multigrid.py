"""Multigrid-preconditioned conjugate gradients (CG), for 16 right-hand sides at once."""

from collections.abc import Iterator

import numpy as np

from dotkit.core.kernels import compiled_fastmath
from dotkit.light.diffusion.simd import (
    LANES,
    allocate_rows,
    broadcast_scalar,
    load_row,
    store_row,
    widen_to_float64,
)
from dotkit.light.diffusion.stencil import DIAGONAL, PARENT, Box, Level, build_coarser_level

RELAXATION = np.float32(1.15)
COARSEST_CELLS = 8
MAX_ITERATIONS = 200
# A tiny uniform source keeps the far field above the slow denormal range.
SOURCE_FLOOR = 1e-25


class Workspace:
    """Memory that is reused between solves, because page faults cost a third of a solve."""

    def __init__(self) -> None:
        self.rows = allocate_rows(0)

    def get_arrays(self, sizes: list[int]) -> list[np.ndarray]:
        """Return arrays with these row counts, holding arbitrary finite values."""
        ends = np.cumsum(sizes)
        if len(self.rows) < ends[-1]:
            self.rows = allocate_rows(0)  # Frees the old block first.
            self.rows = allocate_rows(ends[-1])
        return np.split(self.rows, ends)[:-1]


def iterate_conjugate_gradients(
    box: Box, finest: Level, cells: np.ndarray, source_weights: np.ndarray, workspace: Workspace
) -> Iterator[np.ndarray]:
    """Yield successive CG iterates, reusing one array with shape (cell, lane).

    Row i of ``cells`` and ``source_weights`` is the source of lane i.
    """
    levels = [finest]
    while len(box.indices) > COARSEST_CELLS:
        box, level = build_coarser_level(box, levels[-1])
        levels.append(level)
    sizes = [len(level.links) for level in levels]
    direction, *level_arrays = workspace.get_arrays([sizes[0], *sizes, *sizes])
    sources, corrections = level_arrays[: len(sizes)], level_arrays[len(sizes) :]
    residual, solution = sources[0], allocate_rows(sizes[0])
    residual.fill(SOURCE_FLOOR)
    np.add.at(residual, (cells, np.arange(len(cells))[:, None]), source_weights)
    rho, curvature, previous_rho = np.zeros(LANES), np.zeros(LANES), np.zeros(LANES)
    for _ in range(MAX_ITERATIONS):
        _run_v_cycle(levels, sources, corrections, rho)
        _update_direction(
            *finest, corrections[0], _divide_lanes(rho, previous_rho), direction, curvature
        )
        _update_solution(*finest, _divide_lanes(rho, curvature), direction, solution, residual)
        previous_rho[:] = rho
        yield solution


def _divide_lanes(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros(LANES), where=denominator > 0).astype(
        np.float32
    )


def _run_v_cycle(
    levels: list[Level], sources: list[np.ndarray], corrections: list[np.ndarray], rho: np.ndarray
) -> None:
    """Precondition the finest source, and store the result's dot product with it in ``rho``."""
    _sweep_forward(*levels[0], sources[0], corrections[0])
    if len(levels) > 1:
        sources[1].fill(0)
        _restrict_residual(*levels[0], corrections[0], sources[1])
        _run_v_cycle(levels[1:], sources[1:], corrections[1:], rho)
        _prolong_correction(levels[0].links, corrections[1], corrections[0])
    _sweep_backward(*levels[0], sources[0], corrections[0], rho)


@compiled_fastmath
def _sweep_forward(
    links: np.ndarray, weights: np.ndarray, source: np.ndarray, x: np.ndarray
) -> None:
    """Gauss-Seidel sweep from zero, in which only the preceding neighbours contribute."""
    last = broadcast_scalar(np.float32(0))
    for cell in range(len(links)):
        gain = RELAXATION / weights[cell, DIAGONAL]
        inflow = load_row(source, cell)
        for face in range(2):
            inflow = inflow + broadcast_scalar(weights[cell, face]) * load_row(x, links[cell, face])
        # The neighbour along z is the last cell, which is still in a register.
        last = broadcast_scalar(gain) * inflow + broadcast_scalar(gain * weights[cell, 2]) * last
        store_row(x, cell, last)


@compiled_fastmath
def _restrict_residual(
    links: np.ndarray, weights: np.ndarray, x: np.ndarray, coarse: np.ndarray
) -> None:
    """Restrict the residual of the forward sweep, in which the source term cancels."""
    overshoot = np.float32(1 / RELAXATION - 1)
    for cell in range(len(links)):
        residual = broadcast_scalar(overshoot * weights[cell, DIAGONAL]) * load_row(x, cell)
        for face in range(3, 6):
            residual = residual + broadcast_scalar(weights[cell, face]) * load_row(
                x, links[cell, face]
            )
        store_row(coarse, links[cell, PARENT], load_row(coarse, links[cell, PARENT]) + residual)


@compiled_fastmath
def _prolong_correction(links: np.ndarray, coarse: np.ndarray, x: np.ndarray) -> None:
    for cell in range(len(links)):
        store_row(x, cell, load_row(x, cell) + load_row(coarse, links[cell, PARENT]))


@compiled_fastmath
def _sweep_backward(
    links: np.ndarray, weights: np.ndarray, source: np.ndarray, x: np.ndarray, rho: np.ndarray
) -> None:
    """Gauss-Seidel in the opposite order, which keeps the cycle symmetric."""
    damping = broadcast_scalar(np.float32(1 - RELAXATION))
    last, total = broadcast_scalar(np.float32(0)), broadcast_scalar(0.0)
    for cell in range(len(links) - 1, -1, -1):
        gain = RELAXATION / weights[cell, DIAGONAL]
        inflow = centre = load_row(source, cell)
        for face in range(5):
            inflow = inflow + broadcast_scalar(weights[cell, face]) * load_row(x, links[cell, face])
        last = (
            damping * load_row(x, cell)
            + broadcast_scalar(gain) * inflow
            + broadcast_scalar(gain * weights[cell, 5]) * last
        )
        store_row(x, cell, last)
        total = total + widen_to_float64(centre) * widen_to_float64(last)
    store_row(rho, 0, total)


@compiled_fastmath
def _update_direction(
    links: np.ndarray,
    weights: np.ndarray,
    correction: np.ndarray,
    betas: np.ndarray,
    direction: np.ndarray,
    curvature: np.ndarray,
) -> None:
    """Update the search direction d, and compute d·Ad. By symmetry, three faces suffice."""
    beta, total = load_row(betas, 0), broadcast_scalar(0.0)
    for cell in range(len(links)):
        centre = load_row(correction, cell) + beta * load_row(direction, cell)
        store_row(direction, cell, centre)
        outflow = broadcast_scalar(weights[cell, DIAGONAL]) * centre
        for face in range(3):
            double_weight = weights[cell, face] + weights[cell, face]
            outflow = outflow - broadcast_scalar(double_weight) * load_row(
                direction, links[cell, face]
            )
        total = total + widen_to_float64(centre) * widen_to_float64(outflow)
    store_row(curvature, 0, total)


@compiled_fastmath
def _update_solution(
    links: np.ndarray,
    weights: np.ndarray,
    alphas: np.ndarray,
    direction: np.ndarray,
    solution: np.ndarray,
    residual: np.ndarray,
) -> None:
    alpha = load_row(alphas, 0)
    for cell in range(len(links)):
        centre = load_row(direction, cell)
        outflow = broadcast_scalar(weights[cell, DIAGONAL]) * centre
        for face in range(6):
            outflow = outflow - broadcast_scalar(weights[cell, face]) * load_row(
                direction, links[cell, face]
            )
        store_row(solution, cell, load_row(solution, cell) + alpha * centre)
        store_row(residual, cell, load_row(residual, cell) - alpha * outflow)
