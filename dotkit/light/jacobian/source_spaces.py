"""Source spaces: the assignment of a head's voxels to the columns (targets) of a Jacobian."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.mesh.voxelisation import voxelise_surface
from dotkit.geometry.volume.affine import apply_affine, compute_block_affine
from dotkit.light.engine import get_cell_indices, get_grid_shape
from dotkit.light.medium import LABEL_COUNT

# Grey matter farther than this from every vertex is not cortex: cerebellum and deep nuclei.
VORONOI_LIMIT_MM = 8.0
SCALP_LIMIT_MM = 25.0
LAYER_MM, LAYER_COUNT = 2.0, 30


# Flat voxel indices, the target of each, the fraction of the voxel assigned to that target, and
# the number of targets.
Members = tuple[np.ndarray, np.ndarray, np.ndarray | float, int]


class SourceSpace(Hashable, Protocol):
    """The spatial basis of a sensitivity. Its class name and fields enter cache keys."""

    dim: ClassVar[str]
    # Default field-of-view threshold; None retains every target.
    threshold: ClassVar[float | None]

    def assign_voxels(self, head: Head) -> Members:
        """Assign voxels to targets."""

    def build_coords(self, head: Head, indices: np.ndarray) -> dict[str, Any]:
        """Return the coordinates of the targets with these indices."""


@dataclass(frozen=True)
class OnCortex:
    """Each grey-matter voxel belongs to its nearest vertex of the cortex."""

    dim: ClassVar[str] = "vertex"
    threshold: ClassVar[float | None] = 1e-3

    def assign_voxels(self, head: Head) -> Members:
        return _partition_voronoi(head, "grey", head.cortex, VORONOI_LIMIT_MM)

    def build_coords(self, head: Head, indices: np.ndarray) -> dict[str, Any]:
        return {self.dim: indices}


@dataclass(frozen=True)
class OnCortexMean(OnCortex):
    """The mean over each vertex's voxels, as in NIRSTORM. Path lengths are not preserved."""

    def assign_voxels(self, head: Head) -> Members:
        voxels, target_indices, fractions, count = super().assign_voxels(head)
        sizes = np.bincount(target_indices, np.broadcast_to(fractions, target_indices.shape))
        return voxels, target_indices, fractions / sizes[target_indices], count


@dataclass(frozen=True)
class OnScalp(OnCortex):
    """Each voxel of scalp belongs to its nearest vertex of the head's outer surface."""

    def assign_voxels(self, head: Head) -> Members:
        return _partition_voronoi(head, "scalp", head.scalp, SCALP_LIMIT_MM)


@dataclass(frozen=True)
class OnTissues:
    """Each voxel belongs to its tissue."""

    dim: ClassVar[str] = "tissue"
    threshold: ClassVar[float | None] = None

    def assign_voxels(self, head: Head) -> Members:
        names = _get_tissue_names(head)
        index_by_label = np.full(LABEL_COUNT, -1, np.int16)
        index_by_label[list(head.tissues)] = [names.index(name) for name in head.tissues.values()]
        voxels = np.flatnonzero(_get_tissue_mask(head, names))
        return voxels, index_by_label[head.labels.take(voxels)], 1.0, len(names)

    def build_coords(self, head: Head, indices: np.ndarray) -> dict[str, Any]:
        return {self.dim: _get_tissue_names(head)}


@dataclass(frozen=True)
class OnVoxels:
    """Each voxel of some tissues belongs to a block with ``step`` voxels a side."""

    step: int = 1
    tissues: tuple[str, ...] | None = None
    dim: ClassVar[str] = "voxel"
    # A channel's peak is at its optodes, far above anything in the brain.
    threshold: ClassVar[float | None] = 1e-4

    def assign_voxels(self, head: Head) -> Members:
        voxels = np.flatnonzero(_get_tissue_mask(head, self.tissues or _get_tissue_names(head)))
        count = int(np.prod(get_grid_shape(head.labels.shape, self.step)))
        return voxels, get_cell_indices(voxels, head.labels.shape, self.step), 1.0, count

    def build_coords(self, head: Head, indices: np.ndarray) -> dict[str, Any]:
        grid_indices = np.array(
            np.unravel_index(indices, get_grid_shape(head.labels.shape, self.step))
        )
        points = apply_affine(compute_block_affine(head.affine, self.step), grid_indices.T).T
        return {
            self.dim: indices,
            **{
                name: (self.dim, axis_values)
                for name, axis_values in zip("ijk", grid_indices, strict=True)
            },
            **{
                name: (self.dim, axis_values, {"units": "mm"})
                for name, axis_values in zip("xyz", points, strict=True)
            },
        }


@dataclass(frozen=True)
class OnDepths:
    """Each voxel belongs to a layer under the scalp. The last layer holds all that is deeper."""

    dim: ClassVar[str] = "depth"
    threshold: ClassVar[float | None] = None

    def assign_voxels(self, head: Head) -> Members:
        from scipy import ndimage

        tissue = head.labels > 0
        inside = np.pad(tissue | voxelise_surface(head.scalp, head.affine, tissue.shape), 1)
        air = ndimage.distance_transform_edt(inside, return_distances=False, return_indices=True)
        for axis, size in enumerate(inside.shape):
            np.moveaxis(air[axis], axis, -1)[:] -= np.arange(size, dtype=np.int32)
        squared_distances = np.einsum("i...,i...->...", air, air)[1:-1, 1:-1, 1:-1][tissue]
        layers = (np.sqrt(np.arange(squared_distances.max() + 1)) - 0.5) * head.voxel_mm // LAYER_MM
        return (
            np.flatnonzero(tissue),
            layers.clip(0, LAYER_COUNT - 1).astype(np.uint8)[squared_distances],
            1.0,
            LAYER_COUNT,
        )

    def build_coords(self, head: Head, indices: np.ndarray) -> dict[str, Any]:
        attrs = {"long_name": "depth below the scalp", "units": "mm"}
        return {self.dim: (self.dim, LAYER_MM * (indices + 0.5), attrs)}


SOURCE_SPACES: dict[str, SourceSpace] = {
    "cortex": OnCortex(),
    "cortex_mean": OnCortexMean(),
    "scalp": OnScalp(),
    "voxels": OnVoxels(),
    "tissue": OnTissues(),
    "depth": OnDepths(),
}


def _get_tissue_names(head: Head) -> list[str]:
    return list(dict.fromkeys(head.tissues.values()))


def _get_tissue_mask(head: Head, names: Sequence[str]) -> np.ndarray:
    if missing := [repr(name) for name in names if name not in head.tissues.values()]:
        raise InputError(
            f"The head has no tissue named {format_list(missing)}. It has "
            f"{format_list(_get_tissue_names(head))}."
        )
    mask = np.zeros(LABEL_COUNT, bool)
    mask[[label for label, name in head.tissues.items() if name in names]] = True
    return mask[np.ascontiguousarray(head.labels)]


def _partition_voronoi(head: Head, tissue: str, surface: Surface, limit_mm: float) -> Members:
    from dotkit.light.jacobian.voronoi import NO_INDEX, find_nearest_vertices, find_nearest_voxels

    mask, limit = _get_tissue_mask(head, [tissue]), limit_mm / head.voxel_mm
    vertices = apply_affine(np.linalg.inv(head.affine), surface.vertices)
    target_indices = find_nearest_vertices(mask, vertices, limit).ravel()
    target_indices = target_indices[assigned_voxels := np.flatnonzero(target_indices != NO_INDEX)]
    if not len(assigned_voxels):
        raise InputError(
            f"The head's surface does not lie in its {tissue} matter. Check their frames."
        )
    # A vertex with an empty Voronoi cell shares its nearest voxel, so the image has no holes.
    empty_vertices = np.flatnonzero(np.bincount(target_indices, minlength=len(vertices)) == 0)
    nearest = find_nearest_voxels(mask, vertices[empty_vertices], limit)
    has_voxel = nearest != NO_INDEX
    members = np.r_[
        np.arange(len(assigned_voxels)), assigned_voxels.searchsorted(nearest[has_voxel])
    ]
    target_indices, fractions = (
        np.r_[target_indices, empty_vertices[has_voxel]],
        1 / np.bincount(members)[members],
    )
    if surface.medial_wall is not None:
        cortical = ~surface.medial_wall[target_indices]
        members, target_indices, fractions = (
            members[cortical],
            target_indices[cortical],
            fractions[cortical],
        )
    return assigned_voxels[members], target_indices, fractions, len(vertices)
