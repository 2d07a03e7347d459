"""Code shared by the Monte Carlo engines: beams, crops, and fields from groups of photons."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import NamedTuple

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_in_range
from dotkit.geometry.volume.affine import apply_affine, compute_block_affine
from dotkit.light.diffusion.engine import MIN_REDUCED_SCATTERING
from dotkit.light.engine import Fluence, Optodes, Patch, get_grid_shape
from dotkit.light.medium import ENTRY_SEARCH_MM, ENTRY_STEPS, Medium
from dotkit.light.monte_carlo.detector_fluence import (
    Moments,
    compute_point_weights,
    estimate_readings,
)

GROUP_COUNT = 8
PHOTON_RANGE = (800, 10**10)
FLIGHT_RANGE_NS = (5.0, 50.0)
MAX_ABSORBANCE = 11.5  # -ln(weight) beyond which a photon is negligible.
TISSUE_MM_PER_NS = 220.0
REPLICATE_MM = 2.0
LAUNCH_OFFSET = 1e-4  # In voxels: moves a photon on the surface into the tissue.


@dataclass(frozen=True)
class Sampler:
    """The settings common to all Monte Carlo engines.

    Parameters
    ----------
    photons
        Photons per optode. They run in eight independent groups, which give the sampling error.
    seed
        Random seed. Each optode's stream is derived from it and the optode's name.
    max_ns
        Maximum time of flight in ns. By default the time in which tissue of mean absorption reduces
        a photon's weight to 0.00001, limited to 5 to 50 ns.
    """

    photons: int = 1_000_000
    seed: int = 0
    max_ns: float | None = None

    def __post_init__(self) -> None:
        require_in_range("photons", self.photons, *PHOTON_RANGE)
        object.__setattr__(self, "photons", int(self.photons))
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"seed must be a non-negative integer, got {self.seed!r}.")
        if self.max_ns is not None and not 1e-3 <= self.max_ns <= 1000:
            raise InputError(f"max_ns must be from 0.001 to 1000 ns, got {self.max_ns:g}.")

    @property
    def group_photons(self) -> int:
        """Number of photons in each group."""
        return -(-self.photons // GROUP_COUNT)

    def flight_ns(self, medium: Medium) -> float:
        """Return the maximum time of flight.

        Parameters
        ----------
        medium
            The medium, whose absorption sets the default.

        Returns
        -------
        float
            Time in ns.
        """
        if self.max_ns is not None:
            return self.max_ns
        rate = max(medium.mean_of(medium.mua), 1e-9) * TISSUE_MM_PER_NS
        return float(np.clip(MAX_ABSORBANCE / rate, *FLIGHT_RANGE_NS))


@dataclass(frozen=True, eq=False)
class VoxelBeam:
    """A beam in voxel units, in which voxel i spans [i, i + 1), and its random stream."""

    medium: Medium
    starts: np.ndarray
    direction: np.ndarray
    stream: int = 0
    detects: bool = False

    @classmethod
    def from_positions(
        cls, medium: Medium, positions: np.ndarray, direction: np.ndarray, stream: int = 0
    ) -> VoxelBeam:
        """Convert positions in mm with shape (n, 3), and a direction, to voxel units."""
        if direction.shape != (3,) or not 0 < np.linalg.norm(direction) < np.inf:
            raise InputError(f"direction must be three numbers, not all zero, got {direction}.")
        direction = direction / np.linalg.norm(direction)
        positions = positions + LAUNCH_OFFSET * medium.voxel_mm * direction
        if not np.isfinite(positions).all() or not medium.labels_at(positions).all():
            raise InputError("The beam starts in air. Start it on the tissue, pointing inward.")
        inverse = np.linalg.inv(medium.affine)
        voxel_direction = inverse[:3, :3] @ direction
        starts = apply_affine(inverse, positions) + 0.5
        return cls(medium, starts, voxel_direction / np.linalg.norm(voxel_direction), stream)


class Sample(NamedTuple):
    """One group's fluence and current per launched photon, in 1/mm²."""

    fluence: np.ndarray
    # Along each voxel axis, summed over blocks of `get_cell_step` voxels, shaped (3, i, j, k).
    current: np.ndarray


def get_cell_step(medium: Medium) -> int:
    """Return the edge length, in voxels, of the cells that store each group's results."""
    return max(1, round(REPLICATE_MM / medium.voxel_mm))


def estimate_fluence(
    medium: Medium, optodes: Optodes, simulate: Callable[[Sequence[VoxelBeam]], Iterator[Sample]]
) -> Fluence:
    """Estimate the optodes' fields, with the replicates that give their sampling error.

    ``simulate`` yields every group of the first beam, then every group of the second, and so on.
    """
    from dotkit.light.monte_carlo.tallies import accumulate_fluence

    medium.require_properties()
    entries = medium.entry_points(optodes.positions, optodes.directions)
    starts = entries + ENTRY_SEARCH_MM / ENTRY_STEPS * optodes.directions
    step, count = get_cell_step(medium), len(starts)
    crops = [
        _Crop(medium, start, radius, step)
        for start, radius in zip(starts, optodes.reach, strict=True)
    ]
    beams = [
        VoxelBeam.from_positions(crop.medium, start[None], direction, zlib.crc32(name.encode()))
        for crop, start, direction, name in zip(
            crops, starts, optodes.directions, optodes.names, strict=True
        )
    ]
    for index in () if optodes.pairs is None else np.setdiff1d(*optodes.pairs.T[::-1]):
        beams[index] = replace(beams[index], detects=True)
    # A beam acts as a point source one transport length deep, and a detector reads there.
    depths = 1 / np.maximum(medium.musp[medium.labels_at(starts)], MIN_REDUCED_SCATTERING)
    reading_points = entries + depths[:, None] * optodes.directions
    inverse_n_squared = np.r_[0, np.nan_to_num(medium.n[1:] ** -2.0)].astype(np.float32)

    samples, patches, moments = simulate(beams), [], []
    point_readings = np.empty((count, count, GROUP_COUNT))
    for index, crop in enumerate(crops):
        labels = crop.medium.labels
        voxels, weights = compute_point_weights(crop.medium, reading_points)
        weights *= inverse_n_squared[labels[voxels]]
        total, currents = np.zeros(labels.shape, np.float32), []
        sums = np.zeros((GROUP_COUNT, *get_grid_shape(labels.shape, step)), np.float32)
        for group, sample in enumerate(islice(samples, GROUP_COUNT)):
            point_readings[index, :, group] = np.vecdot(sample.fluence[voxels], weights)
            accumulate_fluence(
                np.ascontiguousarray(sample.fluence),
                labels,
                inverse_n_squared,
                step,
                total,
                sums[group],
            )
            currents.append(sample.current)
        local_indices, cells, _ = crop.select_cells(1)
        patches.append(
            Patch(np.array([index]), cells, total.take(local_indices)[:, None] / GROUP_COUNT)
        )
        moments.append(crop.compute_moments(sums, currents, step))
    next(samples, None)  # Exhausts the generator, so that the engine cleans up.
    pairs, group_readings = estimate_readings(
        optodes, point_readings, moments, step * medium.voxel_mm
    )
    coarse = [(moment.cells, moment.ratios) for moment in moments]

    def average_readings(groups: np.ndarray) -> np.ndarray:
        table = np.full((count, count), np.nan)
        table[*pairs.T] = table[*pairs.T[::-1]] = group_readings[:, groups][:, :, groups].mean(
            axis=(1, 2)
        )
        return table

    def iterate_replicates() -> Iterator[Fluence]:
        for retained_groups in ~np.eye(GROUP_COUNT, dtype=bool):
            group_weights = (retained_groups / retained_groups.sum()).astype(np.float32)
            replicate_patches = tuple(
                Patch(
                    np.array([index]), cells, np.einsum("cg,g->c", ratios, group_weights)[:, None]
                )
                for index, (cells, ratios) in enumerate(coarse)
            )
            yield Fluence(
                medium, optodes, step, replicate_patches, average_readings(retained_groups)
            )

    return Fluence(
        medium,
        optodes,
        1,
        tuple(patches),
        average_readings(np.arange(GROUP_COUNT)),
        iterate_replicates,
    )


def sum_blocks(volume: np.ndarray, step: int) -> np.ndarray:
    """Sum a volume over cubes of ``step`` voxels per edge."""
    for _ in range(3):
        summed = volume[::step].copy(order="K")
        for offset in range(1, step):
            part = volume[offset::step]
            summed[: len(part)] += part
        volume = np.moveaxis(summed, 0, 2)
    return volume


class _Crop:
    """The part of a medium within an optode's radius, aligned to cells of ``step`` voxels."""

    def __init__(self, medium: Medium, centre: np.ndarray, radius_mm: float, step: int) -> None:
        self.shape, self.radius = medium.labels.shape, radius_mm / medium.voxel_mm
        self.centre = apply_affine(np.linalg.inv(medium.affine), centre)
        self.low = np.maximum(self.centre - self.radius, 0).astype(int) // step * step
        high = (self.centre + self.radius).astype(int) + 2
        affine = medium.affine.copy()
        affine[:3, 3] = apply_affine(medium.affine, self.low)
        labels = medium.labels[tuple(map(slice, self.low, high, strict=True))].copy()
        self.medium = replace(medium, labels=labels, affine=affine)

    def select_cells(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the tissue cells' flat indices in the crop and the medium, and voxel counts."""
        tissue = sum_blocks(np.sign(self.medium.labels, dtype=np.uint16), step)
        i, j, k = np.ogrid[tuple(map(slice, tissue.shape))]
        x, y, z = self.low + (step - 1) / 2 - self.centre
        squared_half_chord = self.radius**2 - (step * i + x) ** 2 - (step * j + y) ** 2
        local_indices = np.flatnonzero((tissue > 0) & ((step * k + z) ** 2 <= squared_half_chord))
        low, (_, rows, columns) = self.low // step, get_grid_shape(self.shape, step)
        lines = ((i + low[0]) * rows + j + low[1]) * columns + low[2]
        cells = (lines.astype(np.int32) + k.astype(np.int32)).take(local_indices)
        return local_indices, cells, tissue.take(local_indices)

    def compute_moments(self, sums: np.ndarray, currents: list[np.ndarray], step: int) -> Moments:
        """Convert each group's block sums of fluence divided by n², and of current."""
        local_indices, cells, voxels = self.select_cells(step)
        cell_indices = np.transpose(np.unravel_index(local_indices, sums.shape[1:]))
        centres = apply_affine(compute_block_affine(self.medium.affine, step), cell_indices)
        # The columns are the voxel axes, of length h; the factor h² completes the voxel's volume.
        to_world = (self.medium.affine[:3, :3] * self.medium.voxel_mm**2).astype(np.float32)
        world_currents = np.array(
            [
                np.einsum("xa,ac->xc", to_world, current.reshape(3, -1).take(local_indices, axis=1))
                for current in currents
            ]
        )
        ratios = sums.reshape(len(sums), -1).take(local_indices, axis=1) / voxels
        return Moments(
            cells,
            centres.astype(np.float32, order="C"),
            ratios.T.copy(),
            world_currents.transpose(2, 0, 1).copy(),
        )
