"""The optical medium: labelled voxels with optical properties."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.validation import require_in_range, require_positive
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.volume.affine import sample_labels

LABEL_COUNT = 256
# For each property: the value of air, and the minimum and maximum for tissue.
_PROPERTIES = {
    "mua": (0.0, 0.0, 10.0),
    "musp": (0.0, 0.0, 100.0),
    "g": (0.0, -0.999, 0.999),
    "n": (1.0, 1.0, 2.0),
}
ENTRY_SEARCH_MM = 6.0
ENTRY_STEPS = 240


@dataclass(frozen=True, eq=False, repr=False)
class Medium:
    """Labelled voxels and the optical properties of each label at one wavelength.

    Parameters
    ----------
    labels, affine
        As in `dotkit.geometry.Head`. Label 0, and everything outside the volume, is air.
    mua, musp, g, n
        Absorption and reduced scattering in 1/mm, anisotropy and refractive index. Each has one
        value for each of the 256 labels, NaN for a label without properties.
    """

    labels: np.ndarray
    affine: np.ndarray
    mua: np.ndarray
    musp: np.ndarray
    g: np.ndarray
    n: np.ndarray

    @classmethod
    def of(cls, head: Head, properties: xr.Dataset, wavelength: float) -> Medium:
        """Build the medium of a head at one wavelength.

        Parameters
        ----------
        head
            Head model.
        properties
            Optical properties in the format of `tissue_properties`.
        wavelength
            Wavelength in nm.

        Returns
        -------
        Medium
            The head's labels with their properties.
        """
        required_names = [*_PROPERTIES, "tissue"]
        if not isinstance(properties, xr.Dataset) or any(
            key not in properties for key in required_names
        ):
            raise InputError(
                f"The properties must be a Dataset with {format_list(required_names)}. Start from "
                "dotkit.light.tissue_properties(wavelengths)."
            )
        if "wavelength" in properties.coords:
            if wavelength not in properties.wavelength.values:
                raise InputError(f"The properties have no values at {wavelength:g} nm. Add them.")
            if "wavelength" in properties.dims:
                properties = properties.sel(wavelength=wavelength)
        names = list(head.tissues.values())
        if missing := [name for name in names if name not in properties.tissue.values]:
            raise InputError(
                f"The head's {format_list(missing)} has no optical properties. Add them."
            )
        properties = properties.sel(tissue=names)
        columns = {name: properties[name].values for name in _PROPERTIES}
        tables = _build_label_tables(head.tissues, columns, f" at {wavelength:g} nm")
        return cls(np.ascontiguousarray(head.labels, np.uint8), head.affine, **tables)

    @classmethod
    def from_table(
        cls, labels: np.ndarray, rows: ArrayLike, *, voxel_mm: float = 1.0, n_outside: float = 1.0
    ) -> Medium:
        """Build a phantom whose first voxel has its corner at the origin.

        Parameters
        ----------
        labels
            3-D array of integers from 0 (air) to 255.
        rows
            One row for each label from 1: μa and μs (not reduced) in 1/mm, g and n.
        voxel_mm
            Voxel size in mm.
        n_outside
            Refractive index of label 0.

        Returns
        -------
        Medium
            The phantom.
        """
        rows, labels = np.atleast_2d(np.asarray(rows, float)), np.asarray(labels)
        if rows.shape[1:] != (4,) or len(rows) >= LABEL_COUNT:
            raise InputError(
                "rows must have one row of mua, mus, g and n for each label from 1 to at most "
                f"255, got shape {rows.shape}."
            )
        integer_labels = labels.astype(np.uint8)
        if labels.ndim != 3 or not labels.size or (integer_labels != labels).any():
            raise InputError(
                "labels must be a 3-D array of integers from 0 to 255, got "
                f"{labels.dtype} values with shape {labels.shape}."
            )
        require_positive("voxel_mm", voxel_mm)
        require_in_range("n_outside", n_outside, 1, 2)
        mua, mus, g, n = rows.T
        columns = {"mua": mua, "g": g, "musp": mus * (1 - g), "n": n}
        tables = _build_label_tables(
            {label: f"label {label}" for label in range(1, len(rows) + 1)}, columns
        )
        tables["n"][0] = n_outside
        affine = np.diag([voxel_mm] * 3 + [1.0])
        affine[:3, 3] = voxel_mm / 2
        return cls(np.ascontiguousarray(integer_labels), affine, **tables)

    @property
    def voxel_mm(self) -> float:
        """The length of a voxel's edge."""
        return float(np.linalg.norm(self.affine[:3, 0]))

    def labels_at(self, points: np.ndarray) -> np.ndarray:
        """Look up the tissue labels at positions.

        Parameters
        ----------
        points
            Positions in mm, with shape (..., 3).

        Returns
        -------
        numpy.ndarray
            Labels, with shape (...); 0 outside the volume.
        """
        return sample_labels(self.labels, self.affine, points)

    def entry_points(self, positions: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Find where beams first enter tissue.

        Parameters
        ----------
        positions, directions
            Points within 6 mm of the surface, and inward unit vectors, with shape (n, 3).

        Returns
        -------
        numpy.ndarray
            Positions in mm, with shape (n, 3).
        """
        edges, step = np.linspace(-ENTRY_SEARCH_MM, ENTRY_SEARCH_MM, ENTRY_STEPS + 1, retstep=True)
        rays = positions[:, None] + (edges + step / 2)[:, None] * directions[:, None]
        tissue = self.labels_at(rays) > 0
        if not (hits_tissue := tissue.any(axis=1)).all():
            raise InputError(
                f"The optode at {positions[hits_tissue.argmin()].round(1).tolist()} mm does not "
                "touch the head's voxels. Move it onto the part of the head that they cover."
            )
        return positions + edges[tissue.argmax(axis=1), None] * directions

    def attenuation(self) -> float:
        """Compute the effective attenuation coefficient, ``sqrt(3 * mua * musp)``.

        Returns
        -------
        float
            Its mean over the tissue volume, in 1/mm.
        """
        return self.mean_of(np.sqrt(3 * self.mua * self.musp))

    def mean_of(self, table: np.ndarray) -> float:
        """Average a per-label quantity over the tissue volume.

        Parameters
        ----------
        table
            One value for each of the 256 labels.

        Returns
        -------
        float
            The mean, estimated from every fourth voxel along each axis.
        """
        counts = np.bincount(self.labels[::4, ::4, ::4].ravel(), minlength=LABEL_COUNT)[1:]
        return float(counts @ np.nan_to_num(table[1:]) / max(counts.sum(), 1))

    def require_properties(self) -> None:
        """Raise `InputError` if any voxel's label has no optical properties."""
        lacks_properties = np.isnan(self.mua + self.musp + self.g + self.n)
        # Labels are nearly always consecutive, so their maximum avoids a lookup per voxel.
        if (
            lacks_properties[: int(self.labels.max()) + 1].any()
            and (invalid_labels := self.labels[lacks_properties[self.labels]]).size
        ):
            raise InputError(
                f"The head has voxels whose label is not one of its tissues, and so has no optical "
                f"properties: {format_list(np.unique(invalid_labels))}. Name every label."
            )


def _build_label_tables(
    tissues: Mapping[int, str], columns: Mapping[str, np.ndarray], message_suffix: str = ""
) -> dict[str, np.ndarray]:
    """Return each property for all 256 labels, after validating the tissues' values."""
    tables = {}
    for name, values in columns.items():
        air, low, high = _PROPERTIES[name]
        table = tables[name] = np.full(LABEL_COUNT, np.nan)
        table[list(tissues)], table[0] = values, air
        for label, tissue in tissues.items():
            if not low <= table[label] <= high:
                raise InputError(
                    f"{name} of {tissue} must be from {low:g} to {high:g}, got "
                    f"{table[label]:g}{message_suffix}. Coefficients are in 1/mm."
                )
    return tables
