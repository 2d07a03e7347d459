"""The interface of forward-model engines: optodes in, fluence fields out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.progress import print_status
from dotkit.core.xarray_utils import set_metadata
from dotkit.geometry.volume.affine import compute_block_affine, compute_trilinear_weights
from dotkit.light.medium import Medium

# The engines that can be selected by name, with their default settings.
EngineName = Literal["diffusion", "monte_carlo", "mcx"]


@dataclass(frozen=True, eq=False, repr=False)
class Optodes:
    """Collimated beams of unit power. By reciprocity, a detector is modelled as a beam too.

    Parameters
    ----------
    names
        Name of each optode.
    positions, directions
        Points on the surface in mm, and unit vectors into the tissue, with shape (n, 3).
    reach
        Radius in mm within which each optode's field is required. An engine may truncate it there.
    pairs
        Indices of the optode pairs whose readings are required, with shape (n, 2). None for all.
    """

    names: tuple[str, ...]
    positions: np.ndarray
    directions: np.ndarray
    reach: np.ndarray
    pairs: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Patch:
    """The fields of a group of optodes, in the cells within their radius.

    Parameters
    ----------
    optodes
        Indices into the `Optodes`.
    cells
        Strictly increasing flat indices into the grid of the `Fluence`.
    values
        Fluence in 1/mm² divided by the squared refractive index, with shape (cell, optode). This
        ratio is continuous between tissues, and reciprocal.
    """

    optodes: np.ndarray
    cells: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Fluence:
    """One fluence field per optode, on a grid whose cells are blocks of the medium's voxels.

    Parameters
    ----------
    medium, optodes
        The inputs of the engine.
    step
        Number of voxels along a cell's edge.
    patches
        The fields, by group of optodes. Use `field` or `at` to evaluate them.
    readings
        Element (i, j) is the fluence from optode i at optode j, in 1/mm², divided by the squared
        refractive index; NaN where j is outside the radius of i.
    replicates
        From a Monte Carlo engine: yields the fields with each group of photons left out in turn,
        for jackknife estimates of the sampling error.
    """

    medium: Medium
    optodes: Optodes
    step: int
    patches: tuple[Patch, ...]
    readings: np.ndarray
    replicates: Callable[[], Iterator[Fluence]] | None = None

    def __repr__(self) -> str:
        cell_mm = self.step * self.medium.voxel_mm
        return f"<Fluence of {len(self.optodes.names)} optodes, in cells of {cell_mm:g} mm>"

    def field(self, optode: str) -> xr.DataArray:
        """Return an optode's fluence in every voxel of the medium.

        Parameters
        ----------
        optode
            Optode name.

        Returns
        -------
        xarray.DataArray
            In 1/mm², with dimensions ``i, j, k``; 0 in air and outside the optode's radius.
        """
        patch_cells, values = self._get_patch_column(optode)
        labels = self.medium.labels
        cells = np.zeros(get_grid_shape(labels.shape, self.step), np.float32)
        cells.flat[patch_cells] = values
        factor = np.r_[0, self.medium.n[1:] ** 2].astype(np.float32)
        voxels = cells[np.ix_(*(np.arange(size) // self.step for size in labels.shape))]
        field = xr.DataArray(voxels * factor[labels], dims=("i", "j", "k"), name="fluence")
        return set_metadata(field, f"fluence from {optode}", units="1/mm²")

    def at(self, optode: str, points: np.ndarray) -> np.ndarray:
        """Interpolate an optode's fluence.

        Parameters
        ----------
        optode
            Optode name.
        points
            Positions in mm, with shape (..., 3).

        Returns
        -------
        numpy.ndarray
            In 1/mm², with shape (...); 0 in air and outside the optode's radius.
        """
        patch_cells, values = self._get_patch_column(optode)
        shape = get_grid_shape(self.medium.labels.shape, self.step)
        corners, weights = compute_trilinear_weights(
            compute_block_affine(self.medium.affine, self.step), points
        )
        cells = np.ravel_multi_index(tuple(np.moveaxis(corners, -1, 0)), shape, mode="clip")
        rows = np.searchsorted(patch_cells, cells).clip(max=len(patch_cells) - 1)
        weights *= patch_cells[rows] == cells
        ratio = np.vecdot(values[rows], weights) / np.maximum(weights.sum(axis=-1), 1e-30)
        return ratio * np.r_[0, self.medium.n[1:] ** 2][self.medium.labels_at(points)]

    def _get_patch_column(self, optode: str) -> tuple[np.ndarray, np.ndarray]:
        if optode not in self.optodes.names:
            raise InputError(f"There is no field for the optode {optode!r}.")
        optode_index = self.optodes.names.index(optode)
        patch = next(patch for patch in self.patches if optode_index in patch.optodes)
        return patch.cells, patch.values[:, patch.optodes.tolist().index(optode_index)]


class Engine(Protocol):
    """A solver of light transport. It is a frozen dataclass, so its settings enter cache keys."""

    def fluence(self, medium: Medium, optodes: Optodes) -> Fluence:
        """Compute the fluence field of each optode.

        Parameters
        ----------
        medium
            Tissue labels and optical properties.
        optodes
            Beams on the medium's surface.

        Returns
        -------
        Fluence
            The fields, and the readings between optodes.
        """


def report_first_compilation(kernel: Any, description: str) -> None:
    """Print a status line if ``kernel`` is compiled neither in memory nor on disk."""
    module = kernel.__module__.rpartition(".")[2]
    if not kernel.signatures and not any(Path(kernel.stats.cache_path).glob(f"{module}.*.nbi")):
        print_status(f"Compiling {description}, on this first use only")


def get_grid_shape(shape: tuple[int, ...], step: int) -> tuple[int, ...]:
    """Return the shape of the grid of cells that covers a volume."""
    return tuple(-(-size // step) for size in shape)


def get_cell_indices(voxels: np.ndarray, shape: tuple[int, ...], step: int) -> np.ndarray:
    """Convert flat voxel indices to the flat indices of the cells that contain them."""
    grid = get_grid_shape(shape, step)
    i, j, k = (axis_indices // step for axis_indices in np.indices(shape, np.int32, sparse=True))
    return ((i * grid[1] + j) * grid[2] + k).take(voxels)
