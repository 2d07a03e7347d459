"""Finite-volume discretisation of the diffusion equation, cropped to each group of optodes."""

import threading

import numpy as np

from dotkit.core.exceptions import InputError, SolverError
from dotkit.core.kernels import compiled_fastmath
from dotkit.core.parallel import get_thread_count, thread_map
from dotkit.geometry.volume.affine import apply_affine
from dotkit.light.diffusion import multigrid, stencil
from dotkit.light.diffusion.simd import LANES
from dotkit.light.engine import Optodes, Patch, get_grid_shape, report_first_compilation
from dotkit.light.medium import Medium

# Memory budget of the concurrent solves. Two always run, even if they exceed it.
MAX_WORKSPACE_BYTES, WORKSPACE_BYTES_PER_CELL = 400_000_000, 320
MONITORED_CELL_COUNT = 1000
FRESNEL_ANGLES = 2000
FOOTPRINT_WIDTH = 0.7  # In cells.
MIN_TISSUE_CELLS = 20
FOOTPRINT_CELLS = 5
_FOOTPRINT_OFFSETS = np.array(list(np.ndindex((FOOTPRINT_CELLS,) * 3))) - FOOTPRINT_CELLS // 2


class Discretisation:
    """A medium and its optodes, on cubic cells of ``step`` voxels per edge.

    The unknown is fluence divided by n², for which μa and D are both multiplied by n².
    """

    def __init__(self, medium: Medium, optodes: Optodes, step: int, tolerance: float) -> None:
        report_first_compilation(_rasterise_spheres, "the diffusion solver")
        medium.require_properties()
        self.labels, self.step, self.tolerance = medium.labels, step, tolerance
        self.shape = get_grid_shape(medium.labels.shape, step)
        self.cell_mm = step * medium.voxel_mm
        self.radii = optodes.reach / self.cell_mm
        self.names = optodes.names
        tissue_labels = 1 + np.flatnonzero(np.isfinite(medium.n[1:]))
        n, mua, musp = (
            medium.n[tissue_labels],
            medium.mua[tissue_labels],
            medium.musp[tissue_labels],
        )
        self.table = np.full((len(medium.n), 3), np.nan)
        self.table[0] = 0
        self.table[tissue_labels] = np.c_[
            n**2 * mua, n**2 / (3 * musp), 2 * compute_boundary_factor(n) / n**2
        ]

        # A beam acts as a point source one transport length deep, and a detector reads there.
        entries = medium.entry_points(optodes.positions, optodes.directions)
        entry_labels = medium.labels_at(entries + 0.1 * optodes.directions)
        depths = 1 / np.where(entry_labels > 0, medium.musp[entry_labels], musp[0])
        points = entries + depths[:, None] * optodes.directions
        self.centres = (apply_affine(np.linalg.inv(medium.affine), points) + 0.5) / step - 0.5
        self.indices, self.weights = self._compute_footprints()

    def build_crop(self, group: np.ndarray) -> tuple[np.ndarray, stencil.Box, stencil.Level]:
        """Return the origin, the cells and the operator of the box around a group of optodes."""
        centres, radii = self.centres[group], self.radii[group]
        # One layer outside the volume is air, and one more is the box's padding.
        low = np.maximum(np.floor((centres - radii[:, None]).min(axis=0)), -1).astype(int) - 1
        high = np.minimum(np.ceil((centres + radii[:, None]).max(axis=0)), self.shape).astype(int)
        mask = np.zeros(high + 2 - low, bool)
        _rasterise_spheres(centres - low, radii, mask)
        box, properties = stencil.average_properties(self.labels, self.table, self.step, low, mask)
        return low, box, stencil.build_finest_level(box, properties, self.cell_mm)

    def _compute_footprints(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells around each optode, and weights that interpolate quadratics exactly.

        Linear weights would widen a source by a cell, which shortens short paths by 4%. Using the
        same weights for sources and detectors makes readings reciprocal. Air has zero weight.
        """
        indices = np.rint(self.centres).astype(int)[:, None] + _FOOTPRINT_OFFSETS
        tissue = np.array([self._get_tissue_mask(footprint[0]) for footprint in indices])
        if (lacks_tissue := tissue.sum(axis=1) < MIN_TISSUE_CELLS).any():
            raise InputError(
                f"There is too little tissue under {self.names[lacks_tissue.argmax()]} for cells "
                f"of {self.cell_mm:g} mm. Move the optode, or use a smaller voxel_mm."
            )
        x, y, z = np.moveaxis(indices - self.centres[:, None], -1, 0)
        terms = np.stack([x**0, x, y, z, x * x, y * y, z * z, x * y, x * z, y * z], axis=1)
        gaussian_weights = tissue * np.exp(-(x * x + y * y + z * z) / (2 * FOOTPRINT_WIDTH**2))
        weighted = terms * gaussian_weights[:, None]
        fit = np.linalg.pinv(weighted @ terms.mT, rtol=1e-9, hermitian=True)
        weights = (fit[:, :1] @ weighted)[:, 0]
        return indices, weights / weights.sum(axis=1, keepdims=True)

    def _get_tissue_mask(self, corner: np.ndarray) -> np.ndarray:
        block = np.ones((FOOTPRINT_CELLS,) * 3, bool)
        box, _ = stencil.average_properties(self.labels, self.table, self.step, corner, block)
        return box.numbers.ravel() >= 0

    def get_footprint_cells(self, corner: np.ndarray, box: stencil.Box) -> np.ndarray:
        """Return each optode's cell numbers in a crop; 0 for cells outside it."""
        indices = np.clip(self.indices - corner, 0, np.subtract(box.numbers.shape, 1))
        return np.maximum(box.numbers[tuple(np.moveaxis(indices, -1, 0))], 0)

    def solve_all(self, groups: list[np.ndarray]) -> list[tuple[Patch, np.ndarray]]:
        """Solve each group, on as many threads as `MAX_WORKSPACE_BYTES` allows."""
        threads = get_thread_count()
        if min(threads, len(groups)) > 2:
            bytes_per_solve = WORKSPACE_BYTES_PER_CELL * len(self.build_crop(groups[0])[1].indices)
            threads = min(max(MAX_WORKSPACE_BYTES // bytes_per_solve, 2), threads)
        thread_state = threading.local()

        def solve_group(group: np.ndarray) -> tuple[Patch, np.ndarray]:
            if not hasattr(thread_state, "workspace"):
                thread_state.workspace = multigrid.Workspace()
            return self.solve(group, thread_state.workspace)

        return list(thread_map(solve_group, groups, "Light", threads=threads))

    def solve(
        self, group: np.ndarray, workspace: multigrid.Workspace | None = None
    ) -> tuple[Patch, np.ndarray]:
        """Return the fields of up to 16 optodes, and their readings at every optode."""
        workspace = workspace or multigrid.Workspace()
        corner, box, level = self.build_crop(group)
        cells, weights = self.get_footprint_cells(corner, box), self.weights
        iterates = multigrid.iterate_conjugate_gradients(
            box, level, cells[group], weights[group], workspace
        )

        # A residual norm is insensitive to the far field, which is a million times weaker.
        monitored = slice(0, None, 1 + len(box.indices) // MONITORED_CELL_COUNT), slice(len(group))
        offsets = box.indices[monitored[0], None] + corner - self.centres[group]
        is_within_radius = np.vecdot(offsets, offsets) <= self.radii[group] ** 2
        previous = np.zeros(np.count_nonzero(is_within_radius), np.float32)
        for solution in iterates:
            current = solution[monitored][is_within_radius]
            if (
                np.abs(current - previous)
                <= self.tolerance * np.abs(current) + multigrid.SOURCE_FLOOR
            ).all():
                break
            previous = current
        else:
            raise SolverError("The diffusion solver did not converge. Check the tissue properties.")
        readings = np.einsum("oc,ocg->go", weights, solution[cells, : len(group)])
        values = np.maximum(solution, 0, out=solution)[:, : len(group)]
        distances = np.linalg.norm(self.centres[group, None] - self.centres, axis=2)
        readings[distances > self.radii[group, None]] = np.nan
        strides = np.array([self.shape[1] * self.shape[2], self.shape[2], 1], np.int32)
        return Patch(group, box.indices @ strides + int(corner @ strides), values), readings


def compute_boundary_factor(n: np.ndarray) -> np.ndarray:
    """Return A of the Robin boundary condition Φ = -2AD dΦ/dn, from Fresnel reflectance."""
    incident_cosines = (np.arange(FRESNEL_ANGLES) + 0.5) / FRESNEL_ANGLES  # Cosines of the angles.
    n = n[:, None]
    refracted_cosines = np.sqrt(np.maximum(1 - n**2 * (1 - incident_cosines**2), 0))
    s_amplitude = (n * incident_cosines - refracted_cosines) / (
        n * incident_cosines + refracted_cosines
    )
    p_amplitude = (incident_cosines - n * refracted_cosines) / (
        incident_cosines + n * refracted_cosines
    )
    reflectance = (s_amplitude**2 + p_amplitude**2) / 2
    fluence, flux = ((k + 1) * (reflectance * incident_cosines**k).mean(axis=1) for k in (1, 2))
    return (1 + flux) / (1 - fluence)


def partition_optodes(positions: np.ndarray) -> list[np.ndarray]:
    """Partition points by recursive bisection into groups of at most `LANES` indices."""

    def bisect_group(members: np.ndarray) -> list[np.ndarray]:
        group_count = -(-len(members) // LANES)
        if group_count == 1:
            return [members]
        points = positions[members]
        members = members[np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")]
        cut = len(members) * (group_count // 2) // group_count
        return bisect_group(members[:cut]) + bisect_group(members[cut:])

    return bisect_group(np.arange(len(positions)))


@compiled_fastmath
def _rasterise_spheres(centres: np.ndarray, radii: np.ndarray, mask: np.ndarray) -> None:
    for i in range(1, mask.shape[0] - 1):
        for j in range(1, mask.shape[1] - 1):
            for sphere in range(len(radii)):
                x, y = i - centres[sphere, 0], j - centres[sphere, 1]
                squared_half_chord = radii[sphere] * radii[sphere] - x * x - y * y
                if squared_half_chord > 0:
                    first = max(int(centres[sphere, 2] - np.sqrt(squared_half_chord)) + 1, 1)
                    last = min(
                        int(centres[sphere, 2] + np.sqrt(squared_half_chord)), mask.shape[2] - 2
                    )
                    for k in range(first, last + 1):
                        mask[i, j, np.uintp(k)] = True
