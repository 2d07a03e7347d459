"""Detector readings from noisy Monte Carlo fields, by the flux through a midway surface.

Few photons travel from a source to a distant detector, but many from both travel half way. By
reciprocity, the reading is the flux of Js Φd - Jd Φs through any surface between the two, where J
is the net photon current. This holds where the radiance is nearly isotropic.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dotkit.core.parallel import thread_map
from dotkit.geometry.volume.affine import apply_affine, compute_trilinear_weights
from dotkit.light.diffusion.engine import MIN_REDUCED_SCATTERING
from dotkit.light.engine import Optodes
from dotkit.light.medium import Medium

# Radiance is anisotropic near a beam, so point and flux estimates are blended over this range.
BLEND_RANGE_MM = (12.0, 20.0)


class Moments(NamedTuple):
    """One optode's fluence and current in coarse cells, for each group of photons."""

    cells: np.ndarray
    centres: np.ndarray  # In mm, shaped (cell, 3).
    ratios: np.ndarray  # The tissue's mean fluence divided by n², shaped (cell, group).
    currents: np.ndarray  # Integrated over the cell, along x, y and z, shaped (cell, group, 3).


def compute_point_weights(
    medium: Medium, points: np.ndarray
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return the tissue voxels around each point and their weights (NaN without tissue)."""
    corners, weights = compute_trilinear_weights(medium.affine, points)
    weights *= medium.labels_at(apply_affine(medium.affine, corners)) > 0
    voxels = np.moveaxis(np.clip(corners, 0, np.subtract(medium.labels.shape, 1)), -1, 0)
    with np.errstate(invalid="ignore"):
        return tuple(voxels), weights / weights.sum(axis=1, keepdims=True)


def estimate_readings(
    optodes: Optodes, point_readings: np.ndarray, moments: Sequence[Moments], cell_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the requested pairs within each other's radius, and readings by (pair, group, group).

    ``point_readings`` has shape (source, detector, group).
    """
    distances = np.linalg.norm(optodes.positions[:, None] - optodes.positions, axis=2)
    is_within_radius = distances <= np.minimum.outer(optodes.reach, optodes.reach)
    pairs = np.argwhere(np.triu(is_within_radius, 1)) if optodes.pairs is None else optodes.pairs
    pairs = pairs[is_within_radius[tuple(pairs.T)]]

    def estimate_pair(pair: np.ndarray) -> np.ndarray:
        a, b = pair
        flux_weight = np.interp(distances[a, b], BLEND_RANGE_MM, (0, 1))
        point_estimate = (
            (point_readings[a, b, :, None] + point_readings[b, a]) / 2 if flux_weight < 1 else 0
        )
        start, end = optodes.positions[pair]
        flux_estimate = (
            _integrate_flux(moments[a], moments[b], start, end, cell_mm) if flux_weight else 0
        )
        return np.asarray(flux_weight * flux_estimate + (1 - flux_weight) * point_estimate)

    groups = point_readings.shape[2]
    return pairs, np.reshape(list(thread_map(estimate_pair, list(pairs))), (-1, groups, groups))


def compute_fick_current(medium: Medium, fluence: np.ndarray) -> np.ndarray:
    """Return the current along each voxel axis by Fick's law, for engines without a tally."""
    # A clear layer transports light about as far as one with the minimum scattering.
    resistivity = np.r_[
        np.inf, (3 * np.maximum(medium.musp, MIN_REDUCED_SCATTERING) / medium.n**2)[1:]
    ]
    resistance = medium.voxel_mm * resistivity.astype(np.float32)[medium.labels]
    ratio = fluence / (medium.n**2).astype(np.float32)[medium.labels]
    current = np.zeros((3, *fluence.shape), np.float32)
    for axis in range(3):
        j, r, f = (np.moveaxis(array, axis, 0) for array in (current[axis], resistance, ratio))
        half_face_current = (f[:-1] - f[1:]) / (r[:-1] + r[1:])
        j[:-1] += half_face_current
        j[1:] += half_face_current
    return current


def _integrate_flux(
    first: Moments, second: Moments, start: np.ndarray, end: np.ndarray, cell_mm: float
) -> np.ndarray:
    """Return the flux for each pair of groups, averaged over planes in the middle half."""
    from dotkit.light.jacobian.field_products import accumulate_flux, intersect_sorted

    length = np.linalg.norm(end - start)
    direction = (end - start) / length
    midplane_distances = np.abs(
        np.einsum("cx,x->c", first.centres, direction) - direction @ (start + end) / 2
    )
    # The window is tapered, so that its total weight does not depend on the grid alignment.
    window = np.clip((length / 4 - midplane_distances) / cell_mm + 0.5, 0, 1) / (length / 2)
    window_cells = np.flatnonzero(window > 0)
    window_rows, second_rows = intersect_sorted(first.cells[window_cells], second.cells)
    first_rows, total = window_cells[window_rows], np.zeros((first.ratios.shape[1],) * 2)
    accumulate_flux(
        (first_rows, *first[2:]),
        (second_rows, *second[2:]),
        window[first_rows],
        tuple(direction),
        total,
    )
    return total
