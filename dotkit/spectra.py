"""Extinction spectra of chromophores, and spectral mixing and unmixing."""

from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import align_labels, get_coords_without, require_dims, set_metadata

__all__ = ["HAEMOGLOBINS", "extinction", "mix", "unmix", "unmix_with_covariance"]

HAEMOGLOBINS = ("HbO", "HbR")
_DECADIC_PER_CM_MOLAR = np.log(10) * 1e-7  # in 1/(mm µM), natural log
_MAX_CONDITION_NUMBER = 1e6
_PIXEL_CHUNK_SIZE = 8192  # Their small matrices stay in the processor's cache.

Spectra = Mapping[str, xr.DataArray]


def extinction(wavelengths: ArrayLike, *, others: Spectra | None = None) -> xr.DataArray:
    """Return the extinction coefficient of each chromophore.

    HbO and HbR come from Scott Prahl's compilation, in 1/(mm µM) with natural logarithms.

    Parameters
    ----------
    wavelengths
        In nm. Tables are interpolated linearly and never extrapolated.
    others
        Further spectra by name, each over ``wavelength`` in 1/mm per unit of the chromophore.
        The attribute ``per`` names that unit; without it the unit is "1", a volume fraction.
        A spectrum named "HbO" or "HbR" replaces the built-in one. With ``others``, results
        carry each chromophore's ``unit`` as a coordinate.

    Returns
    -------
    xarray.DataArray
        Absorption per unit of concentration, over ``chromo, wavelength``.

    Examples
    --------
    >>> import dotkit as dk
    >>> dk.spectra.extinction([760, 850]).units
    '1/(mm µM)'
    """
    nm = np.atleast_1d(np.asarray(wavelengths, float))
    spectra = {**_load_haemoglobin_spectra(), **(others or {})}
    values = [_interpolate_spectrum(name, spectrum, nm) for name, spectrum in spectra.items()]
    table = xr.DataArray(values, {"chromo": list(spectra), "wavelength": nm}, name="extinction")
    if not others:
        return add_provenance(
            set_metadata(table, "extinction coefficient", units="1/(mm µM)"), "extinction"
        )
    units = [
        spectrum.attrs.get("per", "µM" if name in HAEMOGLOBINS else "1")
        for name, spectrum in spectra.items()
    ]
    table = table.assign_coords(unit=("chromo", units))
    return add_provenance(
        set_metadata(table, "extinction coefficient", units="1/(mm unit)"), "extinction"
    )


def mix(
    concentration: xr.DataArray, wavelengths: ArrayLike, *, others: Spectra | None = None
) -> xr.DataArray:
    """Compute the absorption coefficient from chromophore concentrations.

    Parameters
    ----------
    concentration
        With a ``chromo`` dimension; haemoglobin in µM.
    wavelengths, others
        As for `extinction`.

    Returns
    -------
    xarray.DataArray
        In 1/mm, with ``wavelength`` in place of ``chromo``.
    """
    require_dims(concentration, "chromo", name="concentration")
    table = extinction(wavelengths, others=others)
    table = align_labels(table, concentration, "chromo", names=("set of spectra", "concentration"))
    absorption = _apply_matrix(table.T.drop_vars("unit", errors="ignore"), concentration)
    absorption = set_metadata(absorption.rename("absorption"), "absorption", units="1/mm")
    return add_provenance(absorption, "mix", concentration)


def unmix(absorption: xr.DataArray, *, others: Spectra | None = None) -> xr.DataArray:
    """Estimate chromophore concentrations from absorption, by least squares.

    Parameters
    ----------
    absorption
        In 1/mm, with a ``wavelength`` dimension in nm: absolute values or changes.
    others
        As for `extinction`.

    Returns
    -------
    xarray.DataArray
        With ``chromo`` in place of ``wavelength``; haemoglobin in µM.

    Examples
    --------
    >>> import dotkit as dk
    >>> absorption = 60 * dk.spectra.extinction([760, 850]).sel(chromo="HbO", drop=True)
    >>> round(dk.spectra.unmix(absorption).sel(chromo="HbO").item())
    60
    """
    nm = _get_wavelengths(absorption)
    inverse = _compute_unmixing_matrix(nm, others) if others else _compute_haemoglobin_unmixing(nm)
    return add_provenance(
        _label_concentration(_apply_matrix(inverse, absorption)), "unmix", absorption
    )


def unmix_with_covariance(
    absorption: xr.DataArray, variance: xr.DataArray, *, others: Spectra | None = None
) -> xr.Dataset:
    """Estimate concentrations and their covariance in every pixel, by weighted least squares.

    Parameters
    ----------
    absorption, others
        As for `unmix`.
    variance
        Of the absorption, over ``wavelength`` and any of its other dimensions. Errors at
        different wavelengths are taken to be independent.

    Returns
    -------
    xarray.Dataset
        ``concentration``, and ``covariance`` over ``chromo, other_chromo, ...``. A pixel with
        a NaN, or with a variance that is not positive, is NaN.
    """
    table = _get_separable_spectra(_get_wavelengths(absorption), others)
    require_dims(variance, "wavelength", name="variance")
    if extra := set(variance.dims) - set(absorption.dims):
        raise InputError(
            f"variance must have only dimensions of absorption, got {format_list(extra)}."
        )
    for dim in map(str, variance.dims):
        if dim in variance.indexes or dim == "wavelength":
            variance = align_labels(variance, absorption, dim, names=("variance", "absorption"))
        elif variance.sizes[dim] != absorption.sizes[dim]:
            raise InputError(f"The variance and the absorption differ in size along {dim}.")
    ordered = absorption.transpose("wavelength", ...)
    variances = variance.variable.set_dims(dict(ordered.sizes)).values
    chromos, count = table.shape
    values, variances = ordered.values.reshape(count, -1), variances.reshape(count, -1)
    estimate = np.empty((chromos, values.shape[1]))
    covariance = np.empty((chromos, *estimate.shape))
    for chunk in split_range(values.shape[1], chunk_size=_PIXEL_CHUNK_SIZE):
        part = np.s_[..., chunk]
        estimate[part], covariance[part] = _solve_weighted_least_squares(
            table.values, values[part], variances[part]
        )

    shape, other_dims = ordered.shape[1:], ordered.dims[1:]
    coords = {
        **get_coords_without(absorption, "wavelength"),
        **get_coords_without(table, "wavelength"),
    }
    flat = xr.DataArray(estimate.reshape(chromos, *shape), coords, ("chromo", *other_dims))
    order = ["chromo" if dim == "wavelength" else dim for dim in absorption.dims]
    concentration = _label_concentration(flat.transpose(*order))
    matrices = xr.DataArray(
        covariance.reshape(chromos, chromos, *shape),
        {**coords, "other_chromo": table.chromo.values},
        ("chromo", "other_chromo", *other_dims),
    )
    matrices = set_metadata(matrices, "covariance", units=f"{concentration.units}²")
    result = xr.Dataset({"concentration": concentration, "covariance": matrices})
    return add_provenance(result, "unmix_with_covariance", absorption)


def _solve_weighted_least_squares(
    table: np.ndarray, values: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weights = 1 / np.where((variance > 0) & np.isfinite(values), variance, np.nan)
    matrix = (table[:, None] * table) @ weights
    # Gauss-Jordan on all pixels at once: far quicker than LAPACK on tiny matrices, and a
    # positive definite matrix needs no pivoting.
    for k in range(len(table)):
        reciprocal = 1 / matrix[k, k]
        matrix[k, k] = 1
        matrix[k] *= reciprocal
        for row in range(len(table)):
            if row != k:
                factor = matrix[row, k].copy()
                matrix[row, k] = 0
                matrix[row] -= factor * matrix[k]
    return np.einsum("ijp,jp->ip", matrix, table @ (weights * values)), matrix


def _get_wavelengths(absorption: xr.DataArray) -> tuple[float, ...]:
    require_dims(absorption, "wavelength", name="absorption")
    if "wavelength" not in absorption.indexes:
        raise InputError("absorption must have a wavelength coordinate in nm.")
    return tuple(absorption.indexes["wavelength"])


def _compute_unmixing_matrix(
    wavelengths: tuple[float, ...], others: Spectra | None = None
) -> xr.DataArray:
    table = _get_separable_spectra(wavelengths, others)
    norms = np.linalg.norm(table.values, axis=1, keepdims=True)
    return table.copy(data=np.linalg.pinv((table.values / norms).T) / norms)


_compute_haemoglobin_unmixing = lru_cache(maxsize=16)(_compute_unmixing_matrix)


def _get_separable_spectra(wavelengths: tuple[float, ...], others: Spectra | None) -> xr.DataArray:
    table = extinction(wavelengths, others=others)
    names, nm = (
        format_list(table.chromo.values),
        format_list(f"{w:g}" for w in table.wavelength.values),
    )
    if table.sizes["wavelength"] < table.sizes["chromo"]:
        raise InputError(
            f"Telling {names} apart needs at least {len(table)} wavelengths, and there are only "
            f"{nm} nm. Add wavelengths or solve for fewer chromophores."
        )
    norms = np.linalg.norm(table.values, axis=1, keepdims=True)
    if not norms.all() or np.linalg.cond(table.values / norms) > _MAX_CONDITION_NUMBER:
        raise InputError(f"The spectra of {names} cannot be told apart at {nm} nm. Use others.")
    return table


def _apply_matrix(matrix: xr.DataArray, array: xr.DataArray) -> xr.DataArray:
    """Multiply the array by the matrix along the latter's second dimension, keeping its axis."""
    new, old = matrix.dims
    axis = array.dims.index(old)
    stacked = array.values.reshape(int(np.prod(array.shape[:axis])), array.shape[axis], -1)
    weights = matrix.values.astype(np.result_type(array.dtype, np.float32))
    # With the dimension last, one large product beats a tiny one for each pixel.
    product = stacked[..., 0] @ weights.T if stacked.shape[2] == 1 else weights @ stacked
    return xr.DataArray(
        product.reshape(*array.shape[:axis], len(weights), *array.shape[axis + 1 :]),
        {**get_coords_without(array, old), **get_coords_without(matrix, old)},
        [new if dim == old else dim for dim in array.dims],
    )


def _label_concentration(array: xr.DataArray) -> xr.DataArray:
    units = "unit" if "unit" in array.coords else "µM"
    array.name, array.attrs = "concentration", {"long_name": "concentration", "units": units}
    return array


def _interpolate_spectrum(name: str, spectrum: xr.DataArray, nm: np.ndarray) -> np.ndarray:
    require_dims(spectrum, "wavelength", name=f"The spectrum of {name}")
    if spectrum.ndim > 1 or "wavelength" not in spectrum.indexes:
        raise InputError(f"The spectrum of {name} must run over a wavelength coordinate alone.")
    tabulated, values = spectrum.wavelength.values, spectrum.values
    order = np.argsort(tabulated)
    interpolated = np.interp(nm, tabulated[order], values[order], left=np.nan, right=np.nan)
    if not np.isfinite(interpolated).all():
        raise InputError(
            f"The spectrum of {name} covers {tabulated.min():g} to {tabulated.max():g} nm and has "
            f"no value at {format_list(f'{w:g}' for w in nm[~np.isfinite(interpolated)])}. Give "
            "wavelengths in nm."
        )
    return interpolated


@cache
def _load_haemoglobin_spectra() -> dict[str, xr.DataArray]:
    from scipy.io import loadmat

    # Importing MNE, which installs the table, would take a second.
    package = find_spec("mne")
    if package is None or package.origin is None:
        raise ImportError("The haemoglobin spectra come with MNE-Python: pip install mne")
    nm, *columns = loadmat(Path(package.origin).parent / "data/extinction_coef.mat")[
        "extinct_coef"
    ].T
    return {
        name: xr.DataArray(column * _DECADIC_PER_CM_MOLAR, {"wavelength": nm})
        for name, column in zip(HAEMOGLOBINS, columns, strict=True)
    }
