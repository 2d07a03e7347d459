"""Kernels for sums of products of two fields over their common cells."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dotkit.core.kernels import compiled_fastmath

_TARGET_CHUNK_SIZE = 256  # This many rows of a block stay in the CPU cache.


class Fields(NamedTuple):
    """A patch's sorted row indices in a projection, its values, and each channel's column."""

    cells: np.ndarray
    values: np.ndarray
    columns: np.ndarray


def intersect_sorted(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the indices of the common values in two strictly increasing arrays, as two rows."""
    indices = np.empty((2, min(len(first), len(second))), np.uint32)
    return indices[
        :,
        : _merge_sorted(
            first.astype(np.int32, copy=False), second.astype(np.int32, copy=False), indices
        ),
    ]


@compiled_fastmath
def _merge_sorted(first: np.ndarray, second: np.ndarray, indices: np.ndarray) -> int:
    i = j = count = 0
    while i < len(first) and j < len(second):
        a, b = first[np.uintp(i)], second[np.uintp(j)]
        if a == b:
            indices[0, count], indices[1, count] = i, j
            count += 1
        # Cells form runs along the last axis, so these branches are well predicted.
        while i < len(first) and first[np.uintp(i)] < b + (a == b):
            i += 1
        while j < len(second) and second[np.uintp(j)] < a + (a == b):
            j += 1
    return count


def sum_field_products(
    first: Fields, second: Fields, gains: np.ndarray, volumes: sparse.csr_array, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets covered by both patches, and each channel's summed product there.

    ``volumes`` has shape (cell, target). ``gains`` holds a factor per channel, and ``weights`` one
    per target.
    """
    first_rows, second_rows = intersect_sorted(first.cells, second.cells)
    matrix, rows = (volumes.data, volumes.indices, volumes.indptr), first.cells[first_rows]
    target_mask = np.zeros(len(weights), bool)
    _mark_targets(rows, *matrix[1:], target_mask)
    targets, slots = np.flatnonzero(target_mask), np.empty(len(weights), np.uint32)
    slots[targets] = np.arange(len(targets))
    sums, ends = np.zeros((len(targets), len(gains)), np.float32), (*first[1:], *second[1:])
    _accumulate_products(
        rows, first_rows, second_rows, *ends, gains, np.empty_like(gains), *matrix, slots, sums
    )
    sums *= weights[targets, None]
    return targets, sums


@compiled_fastmath
def _mark_targets(
    rows: np.ndarray, target_indices: np.ndarray, starts: np.ndarray, target_mask: np.ndarray
) -> None:
    for row in rows:
        for entry in range(starts[row], starts[row + 1]):
            target_mask[target_indices[entry]] = True


@compiled_fastmath
def _accumulate_products(
    rows: np.ndarray,
    first_rows: np.ndarray,
    second_rows: np.ndarray,
    source_fields: np.ndarray,
    source_columns: np.ndarray,
    detector_fields: np.ndarray,
    detector_columns: np.ndarray,
    gains: np.ndarray,
    product: np.ndarray,
    volumes: np.ndarray,
    target_indices: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    sums: np.ndarray,
) -> None:
    for k in range(len(rows)):
        a, b = first_rows[k], second_rows[k]
        # Two steps, because the unscaled product of the fields can underflow in float32.
        for c in range(len(gains)):
            product[c] = source_fields[a, source_columns[c]] * gains[c]
        for c in range(len(gains)):
            product[c] *= detector_fields[b, detector_columns[c]]
        for entry in range(starts[rows[k]], starts[rows[k] + 1]):
            slot, volume = slots[target_indices[entry]], volumes[entry]
            for c in range(len(gains)):
                sums[slot, c] += volume * product[c]


@compiled_fastmath
def transpose_into(
    values: np.ndarray, channels: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Assign ``out[channels, columns] = values.T``, skipping negative columns."""
    for start in range(0, len(columns), _TARGET_CHUNK_SIZE):
        for c in range(len(channels)):
            channel = np.uintp(channels[c])
            for row in range(start, min(start + _TARGET_CHUNK_SIZE, len(columns))):
                if columns[row] >= 0:
                    out[channel, np.uintp(columns[row])] = values[row, c]


@compiled_fastmath
def accumulate_flux(
    first: tuple[np.ndarray, np.ndarray, np.ndarray],
    second: tuple[np.ndarray, np.ndarray, np.ndarray],
    window: np.ndarray,
    direction: tuple[float, float, float],
    total: np.ndarray,
) -> None:
    """Accumulate Js Φd - Jd Φs along ``direction`` for each pair of groups, weighted by ``window``.

    ``first`` and ``second`` hold the cells' row indices, and the ratios and currents of `Moments`.
    """
    first_rows, ratios, currents = first
    second_rows, other_ratios, other_currents = second
    x, y, z = direction
    detector_currents = np.empty(len(total))
    for k in range(len(window)):
        a, b = first_rows[k], second_rows[k]
        for d in range(len(total)):
            detector_currents[d] = x * other_currents[b, d, 0] + y * other_currents[b, d, 1]
            detector_currents[d] += z * other_currents[b, d, 2]
        for s in range(len(total)):
            source_current = x * currents[a, s, 0] + y * currents[a, s, 1] + z * currents[a, s, 2]
            for d in range(len(total)):
                total[s, d] += window[k] * (
                    source_current * other_ratios[b, d] - ratios[a, s] * detector_currents[d]
                )
