"""Projection from an engine's cells to the elements (targets) of a source space."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse

from dotkit.core.cache import Arrays, compute_fingerprint, load_or_compute
from dotkit.geometry.head_model.head import Head
from dotkit.light.engine import get_cell_indices, get_grid_shape
from dotkit.light.jacobian.source_spaces import SourceSpace
from dotkit.light.medium import LABEL_COUNT

CACHE_VERSION = 2
_CSR_FIELDS = ("data", "indices", "indptr")


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """The volume of each cell that belongs to each target.

    Parameters
    ----------
    cells
        Strictly increasing flat indices of the cells that belong to any target.
    volumes
        In mm³, with shape (cell, target).
    composition
        Fraction of each tissue label in each target, with shape (target, label).
    """

    cells: np.ndarray
    volumes: sparse.csr_array
    composition: sparse.csr_array


def build_projector(head: Head) -> Callable[[SourceSpace, int], Projection]:
    """Return a function that computes the projection from cells of ``step`` voxels per edge.

    Projections are cached on disk. The head's fingerprint is slow to compute, so they share it.
    """
    surfaces = (head.cortex.vertices, head.cortex.medial_wall, head.scalp.vertices)
    anatomy = compute_fingerprint(CACHE_VERSION, head.labels, head.affine, head.tissues, surfaces)

    @cache
    def get_projection(target: SourceSpace, step: int) -> Projection:
        inputs = anatomy, target, step
        return _unpack_projection(
            load_or_compute(
                "projection",
                inputs,
                lambda: _compute_projection_arrays(head, step, *target.assign_voxels(head)),
            )
        )

    return get_projection


def _unpack_projection(parts: Arrays) -> Projection:
    count = int(parts["count"])
    volumes, composition = (
        sparse.csr_array(tuple(parts[f"{name}_{part}"] for part in _CSR_FIELDS), shape=shape)
        for name, shape in (
            ("volumes", (len(parts["cells"]), count)),
            ("shares", (count, LABEL_COUNT)),
        )
    )
    return Projection(parts["cells"], volumes, composition)


def _compute_projection_arrays(
    head: Head,
    step: int,
    voxels: np.ndarray,
    targets: np.ndarray,
    fractions: np.ndarray | float,
    count: int,
) -> Arrays:
    shape = get_grid_shape(head.labels.shape, step)
    cell_indices = get_cell_indices(voxels, head.labels.shape, step)
    is_used = np.zeros(np.prod(shape), bool)
    is_used[cell_indices] = True
    cells, rows = (
        np.flatnonzero(is_used).astype(np.int32),
        is_used.cumsum(dtype=np.int32)[cell_indices] - 1,
    )
    entries = np.full(len(cell_indices), fractions * head.voxel_mm**3, np.float32)
    targets, labels = targets.astype(np.int32), head.labels.take(voxels).astype(np.int32)
    volumes = sparse.csr_array((entries, (rows, targets)), shape=(len(cells), count))
    composition = sparse.csr_array((entries, (targets, labels)), shape=(count, LABEL_COUNT))
    composition.data /= np.repeat(composition.sum(axis=1), np.diff(composition.indptr))
    arrays = {"cells": cells, "count": np.array(count)}
    for name, matrix in (("volumes", volumes), ("shares", composition)):
        arrays |= {f"{name}_{part}": getattr(matrix, part) for part in _CSR_FIELDS}
    return arrays
