"""Optode placement as a mixed-integer linear programme (MILP)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from dotkit.core.exceptions import InputError, SolverError
from dotkit.light.montage_optimisation.simulated_annealing import anneal_placements

RELATIVE_GAP = 1e-6
_INFEASIBLE = 2


class Placement(NamedTuple):
    """Indices of the selected candidates, their summed gain, and its upper bound."""

    sources: np.ndarray
    detectors: np.ndarray
    total: float
    bound: float


def solve_placement(
    gains: np.ndarray,
    channel_mask: np.ndarray,
    conflict_mask: np.ndarray,
    counts: tuple[int, int],
    partners: int,
    timeout: float,
) -> Placement:
    """Return the sources x and detectors y that maximise x·gains·y.

    Parameters
    ----------
    gains, channel_mask, conflict_mask
        Symmetric matrices over candidates: a channel's gain, whether the pair forms a channel, and
        whether the two are too close to both be used.
    counts, partners
        Numbers of sources and detectors, and the minimum number of channels per source.
    timeout
        Time in s after which the best solution so far is returned.
    """
    size, scale = len(gains), gains.max()
    gains = gains / scale
    cliques = _find_clique_cover(conflict_mask)
    constraints = _build_constraints(cliques, channel_mask, counts, partners)
    annealed_solutions = anneal_placements(gains, channel_mask, conflict_mask, counts, partners)
    solutions = [
        candidate for candidate in annealed_solutions if _is_feasible(constraints, candidate)
    ]

    def compute_total_gain(solution: np.ndarray) -> float:
        return float(solution[:size] @ gains @ solution[size:])

    viable_mask, upper_bound = _prune_candidates(
        gains, counts, max(map(compute_total_gain, solutions), default=0)
    )
    links, limits = _linearise_products(gains * np.outer(*viable_mask), cliques, counts)
    padded = sparse.hstack([constraints.A, sparse.csr_array((constraints.A.shape[0], len(links)))])
    result = milp(
        np.r_[np.zeros(2 * size), -links],
        integrality=np.arange(2 * size + len(links)) < 2 * size,
        bounds=Bounds(0, np.r_[viable_mask.ravel(), np.ones(len(links))]),
        constraints=[LinearConstraint(padded, constraints.lb, constraints.ub), limits],
        options={"time_limit": timeout, "mip_rel_gap": RELATIVE_GAP},
    )
    if result.x is not None:
        solutions.append(np.rint(result.x[: 2 * size]))
    if not solutions:
        is_infeasible = result.status == _INFEASIBLE
        cause = "exists" if is_infeasible else f"was found in {timeout:g} s"
        raise (InputError if is_infeasible else SolverError)(
            f"No montage of {counts[0]} sources and {counts[1]} detectors {cause} within these "
            "limits. Use fewer optodes or partners, a smaller spacing or a wider range of "
            "distances."
        )
    best = max(solutions, key=compute_total_gain)
    bound = min(upper_bound, -(result.get("mip_dual_bound") or -np.inf))
    sources, detectors = map(np.flatnonzero, best.reshape(2, size))
    return Placement(
        sources,
        detectors,
        scale * compute_total_gain(best),
        scale * max(bound, compute_total_gain(best)),
    )


def _prune_candidates(
    gains: np.ndarray, counts: tuple[int, int], lower_bound: float
) -> tuple[np.ndarray, float]:
    """Return the candidates that can be in a solution above ``lower_bound``, and an upper bound.

    No optode contributes more than the sum of its best channels.
    """
    viable_mask, previous_mask, upper_bound = (
        np.ones((2, len(gains)), bool),
        np.zeros((2, 0), bool),
        np.inf,
    )
    while not np.array_equal(viable_mask, previous_mask):
        previous_mask = viable_mask.copy()
        for side in (0, 1):
            max_gains = viable_mask[side] * np.sort(gains * viable_mask[1 - side])[
                :, -counts[1 - side] :
            ].sum(axis=1)
            best = np.sort(max_gains)[-counts[side] :]
            viable_mask[side] &= max_gains + best[1:].sum() >= lower_bound * (1 - RELATIVE_GAP)
            upper_bound = min(upper_bound, best.sum())
    return viable_mask, upper_bound


def _find_clique_cover(conflict_mask: np.ndarray) -> sparse.csr_array:
    """Return cliques of conflicting candidates, as rows, that cover every conflicting pair."""
    uncovered, rows = conflict_mask.copy(), []
    while uncovered.any():
        members = list(np.unravel_index(uncovered.argmax(), conflict_mask.shape))
        while (
            is_compatible := conflict_mask[members].all(axis=0)
            & ~np.isin(np.arange(len(conflict_mask)), members)
        ).any():
            members.append(np.argmax(is_compatible * (1 + uncovered[members].sum(axis=0))))
        uncovered[np.ix_(members, members)] = False
        rows.append(np.isin(np.arange(len(conflict_mask)), members))
    return sparse.csr_array(np.array(rows, float))


def _build_constraints(
    cliques: sparse.csr_array, channel_mask: np.ndarray, counts: tuple[int, int], partners: int
) -> LinearConstraint:
    """Constrain x and y: the counts, one optode per clique, and each optode's channel count."""
    size = len(channel_mask)
    ones, identity, linked = (
        np.ones((1, size)),
        sparse.eye_array(size),
        sparse.csr_array(channel_mask * 1.0),
    )
    matrix = sparse.block_array(
        [
            [ones, None],
            [None, ones],
            [cliques, cliques],
            [partners * identity, -linked],
            [-linked, identity],
        ],
        format="csr",
    )
    upper = np.r_[counts, np.ones(cliques.shape[0]), np.zeros(2 * size)]
    return LinearConstraint(matrix, np.r_[counts, np.full(len(upper) - 2, -np.inf)], upper)


def _is_feasible(constraints: LinearConstraint, solution: np.ndarray) -> bool:
    return all((slack >= 0).all() for slack in constraints.residual(solution))


def _linearise_products(
    gains: np.ndarray, cliques: sparse.csr_array, counts: tuple[int, int]
) -> tuple[np.ndarray, LinearConstraint]:
    """Return the gain of each product z = x y, and the constraints that tie z to x and y.

    Multiplying each constraint by x and by y gives a far tighter bound than z ≤ x, z ≤ y does.
    """
    size, ends = len(gains), np.nonzero(gains)
    link_count = len(ends[0])
    sets = sparse.vstack([cliques, np.ones((1, size))], format="csr")
    blocks = []
    for side in (0, 1):
        capacities = np.r_[np.ones(cliques.shape[0]), counts[1 - side]]
        group, link = sets[:, ends[1 - side]].nonzero()
        keys, rows = np.unique(group * size + ends[side][link], return_inverse=True)
        links = sparse.csr_array((np.ones(len(rows)), (rows, link)), shape=(len(keys), link_count))
        entry_indices = np.arange(len(keys)), side * size + keys % size
        blocks.append(
            [
                sparse.csr_array(
                    (-capacities[keys // size], entry_indices), shape=(len(keys), 2 * size)
                ),
                links,
            ]
        )
    return gains[ends], LinearConstraint(sparse.block_array(blocks, format="csr"), ub=0)
