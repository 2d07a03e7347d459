"""Simulated annealing of optode positions: the initial solutions and fallback of the MILP."""

import numpy as np

from dotkit.core.kernels import compiled_fastmath
from dotkit.core.parallel import thread_map

CHAIN_COUNT = 8
MOVES_PER_OPTODE = 25_000
NEIGHBOUR_COUNT = 12
# Temperatures, in units of the best channel's gain.
INITIAL_TEMPERATURE, FINAL_TEMPERATURE = 0.5, 0.02


def anneal_placements(
    gains: np.ndarray,
    channel_mask: np.ndarray,
    conflict_mask: np.ndarray,
    counts: tuple[int, int],
    partners: int,
) -> list[np.ndarray]:
    """Return each chain's final state, as binary source indicators followed by detector indicators.

    The arguments are as in `solve_placement`, with gains of at most 1. A state may be infeasible.
    """
    # Neighbours are the candidates that share the most conflicts.
    neighbours = np.argsort(-(conflict_mask * 1.0) @ conflict_mask, axis=1, kind="stable")[
        :, :NEIGHBOUR_COUNT
    ].copy()

    def run_chain(seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        positions = rng.choice(len(gains), sum(counts), replace=False)
        draws = rng.random((MOVES_PER_OPTODE * min(len(positions), 25), 3), np.float32)
        _run_metropolis(
            gains, channel_mask, conflict_mask, neighbours, positions, counts[0], partners, draws
        )
        solution = np.zeros(2 * len(gains))
        solution[positions + len(gains) * (np.arange(len(positions)) >= counts[0])] = 1
        return solution

    return list(thread_map(run_chain, range(CHAIN_COUNT)))


@compiled_fastmath
def _run_metropolis(
    gains: np.ndarray,
    channel_mask: np.ndarray,
    conflict_mask: np.ndarray,
    neighbours: np.ndarray,
    positions: np.ndarray,
    source_count: int,
    partners: int,
    draws: np.ndarray,
) -> None:
    """Move or swap one optode at a time, with an increasing penalty for violated constraints."""
    count = len(positions)
    links = np.zeros(count, np.int64)
    for a in range(source_count):
        for b in range(source_count, count):
            links[a] += channel_mask[positions[a], positions[b]]
            links[b] += channel_mask[positions[a], positions[b]]

    def move_optode(optode: int, new: int, penalty: float) -> float:
        old, change, violations = positions[optode], 0.0, 0
        previous_links = links[optode]
        for other in range(count):
            other_position = positions[other]
            if other != optode:
                violations += int(conflict_mask[new, other_position]) - int(
                    conflict_mask[old, other_position]
                )
            if (other < source_count) != (optode < source_count):
                change += gains[new, other_position] - gains[old, other_position]
                link_change = int(channel_mask[new, other_position]) - int(
                    channel_mask[old, other_position]
                )
                required_links = partners if other < source_count else 1
                violations += max(required_links - links[other] - link_change, 0) - max(
                    required_links - links[other], 0
                )
                links[other] += link_change
                links[optode] += link_change
        required_links = partners if optode < source_count else 1
        violations += max(required_links - links[optode], 0) - max(
            required_links - previous_links, 0
        )
        positions[optode] = new
        return change - penalty * violations

    for step in range(len(draws)):
        progress = step / len(draws)
        penalty = (0.25 + progress + 8 * progress**8) * np.sqrt(count)
        optode = displaced = int(draws[step, 0] * count)
        old = positions[optode]
        if step % 4:
            new = neighbours[old, int(draws[step, 1] * neighbours.shape[1])]
        else:
            new = int(draws[step, 1] * len(gains))
        for other in range(count):
            displaced = other if positions[other] == new else displaced
        change = move_optode(optode, new, penalty)
        if displaced != optode:
            change += move_optode(displaced, old, penalty)
        if change < INITIAL_TEMPERATURE * (
            FINAL_TEMPERATURE / INITIAL_TEMPERATURE
        ) ** progress * np.log(draws[step, 2]):
            move_optode(displaced, new, penalty)
            move_optode(optode, old, penalty)
