"""Monte Carlo photon transport in a non-absorbing half-space, in units of 1/μs′."""

import numpy as np

from dotkit.light.monte_carlo.photon_physics import (
    LANE_COUNT,
    ONE,
    ZERO,
    F,
    cross_boundary,
    draw_three_uniforms,
    draw_uniform,
    inlined,
    photon_kernel,
    sample_free_path,
    scatter_henyey_greenstein,
    seed_lanes,
)

# One flat array holds position, direction, next free path, path length, maximum depth, the path
# length of the next roulette, and the random state. Constant offsets let the compiler vectorise.
X, Y, Z, UX, UY, UZ, STEP, PATH, MAX_DEPTH, ROULETTE_PATH, RANDOM = range(
    0, 11 * LANE_COUNT, LANE_COUNT
)
_STATE_SIZE = RANDOM + 4 * LANE_COUNT
# Russian roulette: at each fourfold path length, half of the photons survive with double weight.
_FIRST_ROULETTE_PATH, _ROULETTE_LEVELS = 64.0, 6
_IDLE = F(np.inf)


@photon_kernel
def _advance_photons(lanes: np.ndarray, g: F) -> None:
    """Move every photon to its next scattering event, or to the surface if that comes first."""
    for lane in range(LANE_COUNT):
        z, ux, uy, uz, step = (
            lanes[Z + lane],
            lanes[UX + lane],
            lanes[UY + lane],
            lanes[UZ + lane],
            lanes[STEP + lane],
        )
        hits_surface = z + step * uz <= ZERO
        length = min(abs(z / uz), step) if hits_surface else step
        lanes[X + lane] += length * ux
        lanes[Y + lane] += length * uy
        lanes[Z + lane] = z = ZERO if hits_surface else z + length * uz
        lanes[PATH + lane] += length
        lanes[MAX_DEPTH + lane] = max(lanes[MAX_DEPTH + lane], z)

        first, second, third = draw_three_uniforms(lanes, RANDOM + lane)
        vx, vy, vz = scatter_henyey_greenstein(ux, uy, uz, g, first, second)
        lanes[UX + lane] = ux if hits_surface else vx
        lanes[UY + lane] = uy if hits_surface else vy
        lanes[UZ + lane] = uz if hits_surface else vz
        # Free paths have no memory, so a reflected photon may draw a new one.
        lanes[STEP + lane] = sample_free_path(third) * (ONE - g)


@inlined
def _has_pending_event(lanes: np.ndarray, lane: int) -> bool:
    return (lanes[Z + lane] <= ZERO) | (lanes[PATH + lane] > lanes[ROULETTE_PATH + lane])


@photon_kernel
def simulate_escapes(photons: int, n: F, g: F, states: np.ndarray) -> np.ndarray:
    """Return the exit radius, path length, maximum depth and weight of each escaped photon.

    ``states`` holds a random state for each lane, and one more for boundary and launch events.
    """
    lanes = np.zeros(_STATE_SIZE, F)
    state = seed_lanes(lanes, RANDOM, states)
    # Alternating survival, unlike random survival, conserves the total weight.
    survived_last = np.empty(_ROULETTE_LEVELS, np.bool_)
    for level in range(_ROULETTE_LEVELS):
        random, state = draw_uniform(state)
        survived_last[level] = random < 0.5
    roulette_level, pending_lanes = np.full(LANE_COUNT, -1), np.arange(LANE_COUNT + 1)
    exits = np.empty((photons, 4), F)
    launch_count, exit_count, active_count, pending_count = 0, 0, LANE_COUNT, LANE_COUNT
    while active_count:
        for index in range(pending_count):
            lane = pending_lanes[index]
            if lanes[ROULETTE_PATH + lane] == _IDLE:
                lanes[Z + lane] = F(1e9)
                continue
            has_escaped = is_terminated = False
            if roulette_level[lane] < 0:
                is_terminated = True
            elif lanes[Z + lane] <= ZERO:
                random, state = draw_uniform(state)
                has_escaped, lanes[UZ + lane], _, _ = cross_boundary(
                    lanes[UZ + lane], ZERO, ZERO, n, ONE, random
                )
            elif roulette_level[lane] == _ROULETTE_LEVELS:
                has_escaped = True  # A path this long contributes only at zero absorption.
            else:
                survived_last[roulette_level[lane]] = is_terminated = not survived_last[
                    roulette_level[lane]
                ]
                if not is_terminated:
                    roulette_level[lane] += 1
                    lanes[ROULETTE_PATH + lane] *= F(4)
            if has_escaped:
                exits[exit_count, 0] = np.hypot(lanes[X + lane], lanes[Y + lane])
                exits[exit_count, 1], exits[exit_count, 2] = (
                    lanes[PATH + lane],
                    lanes[MAX_DEPTH + lane],
                )
                exits[exit_count, 3], exit_count = 1 << roulette_level[lane], exit_count + 1
            if (has_escaped or is_terminated) and launch_count == photons:
                lanes[ROULETTE_PATH + lane], lanes[Z + lane], active_count = (
                    _IDLE,
                    F(1e9),
                    active_count - 1,
                )
            elif has_escaped or is_terminated:
                for field in range(X, ROULETTE_PATH, LANE_COUNT):
                    lanes[field + lane] = ZERO
                random, state = draw_uniform(state)
                lanes[UZ + lane], lanes[STEP + lane] = ONE, sample_free_path(random) * (ONE - g)
                lanes[ROULETTE_PATH + lane], roulette_level[lane], launch_count = (
                    _FIRST_ROULETTE_PATH,
                    0,
                    launch_count + 1,
                )
        _advance_photons(lanes, g)
        pending_count = 0
        for lane in range(LANE_COUNT):
            pending_lanes[np.uintp(pending_count)] = lane
            pending_count += _has_pending_event(lanes, lane)
    return exits[:exit_count]
