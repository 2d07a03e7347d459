"""Monte Carlo photon transport through voxels, vectorised across 64 photons in lock step.

One branch-free loop, which compiles to SIMD instructions, moves every photon to its next voxel
face or scattering event. Only photons that changed voxel then need scalar work. Lengths are in
voxels, and a voxel's corner is at its index.

All state is in one flat float32 array, so that the compiler can prove that nothing aliases. Field
``NAME`` of photon ``p`` is ``s[NAME + p]``. Integer fields are stored by bit pattern.

====================== ======= ===================================================================
Field                  Type    Meaning
====================== ======= ===================================================================
X, Y, Z                float32 Position within the voxel, from 0 to 1
UX, UY, UZ             float32 Unit direction
WEIGHT                 float32 Unabsorbed weight; 0 in an idle lane
OPTICAL_DEPTH          float32 Distance to the next scattering event, in mean free paths
OPTICAL_PATH           float32 Path length times refractive index since launch (time of flight)
CELL                   int32   Flat index of the voxel in the padded volume
PATH                   float32 Weighted path in this voxel that has not been tallied yet
PATH_X, PATH_Y, PATH_Z float32 Components of PATH, for the photon current
LABEL                  int32   Tissue label to which the next six fields belong
MUA, MUS               float32 Absorption and scattering coefficients per voxel length
MEAN_FREE_PATH         float32 1 / MUS
G, N                   float32 Anisotropy and refractive index
MAX_STEP               float32 Longest step for which the series for exp(-MUA * step) is accurate
EVENT                  int32   1 if the last step crossed a face, or reached a weight or time limit
PREVIOUS_CELL          int32   CELL before the last step, to which PATH is tallied
EXPECTED_LABEL         int32   LABEL, or -1 at a limit; a mismatch selects the scalar branch
RANDOM                 uint32  Four rows of xoshiro128+ state
====================== ======= ===================================================================
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from dotkit.light.monte_carlo.photon_physics import (
    HALF,
    LANE_COUNT,
    ONE,
    ZERO,
    F,
    U,
    cross_boundary,
    draw_three_uniforms,
    draw_uniform,
    inlined,
    photon_kernel,
    sample_free_path,
    scatter_henyey_greenstein,
    seed_lanes,
)

(
    X, Y, Z, UX, UY, UZ, WEIGHT, OPTICAL_DEPTH, OPTICAL_PATH, CELL,
    PATH, PATH_X, PATH_Y, PATH_Z,
    LABEL, MUA, MUS, MEAN_FREE_PATH, G, N, MAX_STEP,
    EVENT, PREVIOUS_CELL, EXPECTED_LABEL, RANDOM,
) = range(0, 25 * LANE_COUNT, LANE_COUNT)  # fmt: skip
STATE_SIZE = RANDOM + 4 * LANE_COUNT
ESCAPED, EXPIRED, ROULETTE = range(3)
SURVIVAL_PROBABILITY = F(0.1)
MIN_ROULETTE_WEIGHT = 1e-20  # Roulette always applies below this, to avoid slow denormal numbers.
MAX_STEP_ABSORBANCE = 0.25  # Limit of μa times step length for the series for exp.
_TINY = F(1e-20)
I32 = np.int32


def build_property_table(
    mua: np.ndarray, mus: np.ndarray, g: np.ndarray, n: np.ndarray
) -> np.ndarray:
    """Return each label's fields MUA to MAX_STEP, from coefficients per voxel length."""
    mean_free_path, max_step = (
        1 / np.maximum(mus, _TINY),
        MAX_STEP_ABSORBANCE / np.maximum(mua, _TINY),
    )
    return np.c_[mua, mus, mean_free_path, g, n, max_step].astype(F)


@intrinsic
def _count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero word."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return word(word), generate_code


@inlined
def _load_integer(s: np.ndarray, offset: int) -> I32:
    return F(s[offset]).view(I32)


@inlined
def _as_float(value: I32) -> F:
    return I32(value).view(F)


@photon_kernel
def propagate_photons(
    s: np.ndarray, x_stride: I32, y_stride: I32, min_weight: F, max_path: F, tally_current: bool
) -> None:
    """Move every photon one step, and set EVENT for those that need scalar handling."""
    for p in range(LANE_COUNT):
        x, y, z, ux, uy, uz = s[X + p], s[Y + p], s[Z + p], s[UX + p], s[UY + p], s[UZ + p]
        to_x = (ONE - x if ux >= ZERO else x) / (abs(ux) + _TINY)
        to_y = (ONE - y if uy >= ZERO else y) / (abs(uy) + _TINY)
        to_z = (ONE - z if uz >= ZERO else z) / (abs(uz) + _TINY)
        to_face, to_scatter = (
            min(to_x, min(to_y, to_z)),
            s[OPTICAL_DEPTH + p] * s[MEAN_FREE_PATH + p],
        )
        length = min(to_face, min(to_scatter, s[MAX_STEP + p]))
        crosses = length == to_face
        scatters = (length == to_scatter) & ~crosses
        by_x = crosses & (to_x == to_face)
        by_y = crosses & (to_y == to_face) & ~by_x
        by_z = crosses & ~by_x & ~by_y
        length = max(length, ZERO)  # Rounding may leave a photon just outside its voxel.
        s[X + p] = (ZERO if ux >= ZERO else ONE) if by_x else x + length * ux
        s[Y + p] = (ZERO if uy >= ZERO else ONE) if by_y else y + length * uy
        s[Z + p] = (ZERO if uz >= ZERO else ONE) if by_z else z + length * uz
        cell_stride = x_stride if by_x else (y_stride if by_y else I32(by_z))
        forward = (ux if by_x else (uy if by_y else uz)) >= ZERO
        cell = _load_integer(s, CELL + p)
        s[PREVIOUS_CELL + p], s[CELL + p] = (
            s[CELL + p],
            _as_float(I32(cell + (cell_stride if forward else -cell_stride))),
        )

        # Path length weighted by the continuously decaying weight: w (1 - exp(-a)) / μa.
        weight, a = s[WEIGHT + p], s[MUA + p] * length
        mean = ONE - a * (HALF - a * (F(1 / 6) - a * (F(1 / 24) - a * F(1 / 120))))
        path = weight * length * mean
        s[WEIGHT + p] = weight = weight - path * s[MUA + p]
        s[OPTICAL_PATH + p] = clock = s[OPTICAL_PATH + p] + length * s[N + p]
        exceeds_limit = (weight < min_weight) | (clock > max_path)
        event = (crosses | exceeds_limit) & (weight > ZERO)
        # PATH accumulates until the photon leaves its voxel, which avoids most scalar work.
        carry_factor = ZERO if _load_integer(s, EVENT + p) else ONE
        s[PATH + p] = carry_factor * s[PATH + p] + path
        if tally_current:
            s[PATH_X + p] = carry_factor * s[PATH_X + p] + path * ux
            s[PATH_Y + p] = carry_factor * s[PATH_Y + p] + path * uy
            s[PATH_Z + p] = carry_factor * s[PATH_Z + p] + path * uz
        s[EVENT + p] = _as_float(I32(event))
        label = s[LABEL + p]
        s[EXPECTED_LABEL + p] = _as_float(I32(-1)) if exceeds_limit else label

        first, second, third = draw_three_uniforms(s, RANDOM + p)
        vx, vy, vz = scatter_henyey_greenstein(ux, uy, uz, s[G + p], first, second)
        new_depth, remaining_depth = (
            sample_free_path(third),
            s[OPTICAL_DEPTH + p] - length * s[MUS + p],
        )
        s[UX + p] = vx if scatters else ux
        s[UY + p] = vy if scatters else uy
        s[UZ + p] = vz if scatters else uz
        s[OPTICAL_DEPTH + p] = new_depth if scatters else max(remaining_depth, _TINY)


@inlined
def _load_tissue(s: np.ndarray, p: int, label: int, table: np.ndarray) -> None:
    s[LABEL + p] = _as_float(I32(label))
    for column in range(6):
        s[MUA + column * LANE_COUNT + p] = table[label, column]


@inlined
def _refract_or_reflect(s: np.ndarray, p: int, axis: int, n_next: F, random: F) -> bool:
    """Refract or reflect a photon that has just stepped into another voxel."""
    normal, a, b = (
        UX + axis * LANE_COUNT + p,
        UX + (axis + 1) % 3 * LANE_COUNT + p,
        UX + (axis + 2) % 3 * LANE_COUNT + p,
    )
    passes, s[normal], s[a], s[b] = cross_boundary(s[normal], s[a], s[b], s[N + p], n_next, random)
    if not passes:
        s[CELL + p], s[X + axis * LANE_COUNT + p] = (
            s[PREVIOUS_CELL + p],
            ONE - s[X + axis * LANE_COUNT + p],
        )
    return passes


@photon_kernel
def transport_photons(
    labels: np.ndarray,
    table: np.ndarray,
    starts: np.ndarray,
    directions: np.ndarray,
    photon_count: int,
    states: np.ndarray,
    min_weight: F,
    max_path: F,
    paths: np.ndarray,
    losses: np.ndarray,
    exits: np.ndarray,
) -> int:
    """Simulate photons until they terminate, and return the number of rows filled in ``exits``.

    Parameters
    ----------
    labels
        Padded with a layer of air on every side, which replaces bounds checks.
    starts, directions
        Positions in tissue and unit vectors, each with shape (n, 3), through which photons cycle.
    states
        A random state for each lane, and one more for the scalar branch.
    min_weight, max_path
        The roulette threshold, and the optical path length at which a photon expires.
    paths
        Each voxel's weighted path; or a row of that and its x, y and z components. The two shapes
        are compiled separately, which makes the loop 10% faster.
    losses, exits
        Weight by ESCAPED, EXPIRED and ROULETTE; and the position and weight of escaping photons, up
        to the number of rows.
    """
    flat, y_stride, x_stride = labels.ravel(), labels.shape[2], labels.shape[1] * labels.shape[2]
    buffer = np.zeros(STATE_SIZE + 16, F)
    s = buffer[(-np.int64(buffer.ctypes.data) & 63) >> 2 :]  # On a cache line's start.
    integer_state, tally, tally_current = s.view(I32), paths.ravel(), paths.ndim == 2
    state = seed_lanes(s, RANDOM, states)
    pending_lanes, free_lanes = np.empty(LANE_COUNT, np.uint8), np.arange(LANE_COUNT)
    launch_count, active_count, free_count, exit_count = 0, LANE_COUNT, LANE_COUNT, 0
    while True:
        for index in range(free_count):
            p = free_lanes[index]
            if launch_count == photon_count:
                s[WEIGHT + p], active_count = ZERO, active_count - 1
                continue
            start, launch_count = launch_count % len(starts), launch_count + 1
            for axis in range(3):
                s[X + axis * LANE_COUNT + p] = starts[start, axis] - int(starts[start, axis])
                s[UX + axis * LANE_COUNT + p] = directions[start, axis]
            cell = (
                int(starts[start, 0]) * x_stride
                + int(starts[start, 1]) * y_stride
                + int(starts[start, 2])
            )
            random, state = draw_uniform(state)
            s[WEIGHT + p], s[OPTICAL_DEPTH + p], s[OPTICAL_PATH + p] = (
                ONE,
                sample_free_path(random),
                ZERO,
            )
            integer_state[CELL + p] = cell
            _load_tissue(s, p, flat[cell], table)
        if not active_count:
            return exit_count

        propagate_photons(s, I32(x_stride), I32(y_stride), min_weight, max_path, tally_current)
        # One bit per lane: LANE_COUNT equals the word size.
        pending_count, free_count, events = np.uintp(0), 0, np.uint64(0)
        for p in range(LANE_COUNT):
            events |= np.uint64(U(integer_state[EVENT + p])) << np.uint64(p)
        while events:
            p = np.uint8(_count_trailing_zeros(events))  # type: ignore[assignment]
            events &= events - np.uint64(1)
            previous_cell = U(integer_state[PREVIOUS_CELL + p])
            if tally_current:
                for column in range(4):
                    tally[np.uintp(4) * previous_cell + np.uintp(column)] += s[
                        PATH + column * LANE_COUNT + p
                    ]
            else:
                tally[previous_cell] += s[PATH + p]
            if flat[U(integer_state[CELL + p])] != integer_state[EXPECTED_LABEL + p]:
                pending_lanes[pending_count] = p
                pending_count += np.uintp(1)

        for index in range(pending_count):
            p = pending_lanes[index]
            cell, termination_reason = integer_state[CELL + p], -1
            label = flat[cell]
            if label != integer_state[LABEL + p]:
                passes, n_next = True, table[label, (N - MUA) // LANE_COUNT]
                if n_next != s[N + p]:
                    cell_stride = abs(cell - integer_state[PREVIOUS_CELL + p])
                    random, state = draw_uniform(state)
                    passes = _refract_or_reflect(
                        s, p, (cell_stride < x_stride) + (cell_stride < y_stride), n_next, random
                    )
                if passes and label:
                    _load_tissue(s, p, label, table)
                elif passes:
                    termination_reason = ESCAPED
                    if exit_count < len(exits):
                        exits[exit_count, 0] = cell // x_stride + s[X + p]
                        exits[exit_count, 1] = cell % x_stride // y_stride + s[Y + p]
                        exits[exit_count, 2] = cell % y_stride + s[Z + p]
                        exits[exit_count, 3], exit_count = s[WEIGHT + p], exit_count + 1
            if termination_reason < 0 and s[OPTICAL_PATH + p] > max_path:
                termination_reason = EXPIRED
            elif termination_reason < 0 and s[WEIGHT + p] < min_weight:
                random, state = draw_uniform(state)
                if random < SURVIVAL_PROBABILITY:
                    losses[ROULETTE] -= s[WEIGHT + p] * (ONE / SURVIVAL_PROBABILITY - ONE)
                    s[WEIGHT + p] /= SURVIVAL_PROBABILITY
                else:
                    termination_reason = ROULETTE
            if termination_reason >= 0:
                losses[termination_reason] += s[WEIGHT + p]
                free_lanes[free_count], free_count = p, free_count + 1
