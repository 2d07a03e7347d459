"""Optical properties of the head's tissues."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import set_metadata
from dotkit.spectra import extinction

RANGE_NM = (600.0, 1000.0)
ANISOTROPY = 0.9
REFRACTIVE_INDEX = 1.37

# Absorption and reduced scattering in 1/mm at two wavelengths, as used for high-density DOT
# (Eggebrecht et al., 2012), and the water fraction that dotkit assumes.
_ANCHORS_NM = np.array([750.0, 850.0])
_TISSUES = {
    "scalp": ((0.017, 0.019), (0.74, 0.64), 0.6),
    "skull": ((0.012, 0.014), (0.94, 0.84), 0.3),
    "csf": ((0.004, 0.004), (0.30, 0.30), 1.0),
    "grey": ((0.018, 0.019), (0.84, 0.67), 0.8),
    "white": ((0.017, 0.021), (1.19, 1.01), 0.7),
}
# Pure water every 25 nm, in 1/mm (Hale and Querry, 1973).
_WATER_NM = np.arange(600.0, 1001.0, 25.0)
_WATER = 1e-4 * np.array(
    [2.3, 2.8, 3.2, 4.2, 6.0, 16, 26, 24, 20, 28, 43, 56, 68, 144, 390, 450, 360]
)


def tissue_properties(wavelengths: Sequence[float] | np.ndarray) -> xr.Dataset:
    """Return the optical properties of scalp, skull, CSF, grey matter and white matter.

    They equal the values of Eggebrecht et al. (2012) at 750 and 850 nm. At other wavelengths,
    absorption is that of water plus the HbO and HbR that reproduce those two values, and
    scattering follows a power law through them.

    Parameters
    ----------
    wavelengths
        Wavelengths from 600 to 1000 nm.

    Returns
    -------
    xarray.Dataset
        ``mua`` and ``musp`` in 1/mm, ``g`` and ``n``, with dimensions ``tissue, wavelength``.

    Examples
    --------
    >>> import dotkit as dk
    >>> properties = dk.light.tissue_properties([750, 850])
    >>> properties["mua"].sel(tissue="grey").values.round(3)
    array([0.018, 0.019])
    """
    nm = np.atleast_1d(np.asarray(wavelengths, float))
    if (outside := ~((nm >= RANGE_NM[0]) & (nm <= RANGE_NM[1]))).any():
        raise InputError(
            f"wavelengths must be from {RANGE_NM[0]:g} to {RANGE_NM[1]:g} nm, got "
            f"{format_list(f'{wavelength:g}' for wavelength in nm[outside])}. Give wavelengths in "
            "nm, or pass properties of your own."
        )
    mua, musp, water_fractions = map(np.array, zip(*_TISSUES.values(), strict=True))
    haemoglobin_mua = mua - np.outer(water_fractions, _interpolate_water_absorption(_ANCHORS_NM))
    haemoglobin = haemoglobin_mua @ np.linalg.inv(_get_extinction_matrix(_ANCHORS_NM))
    absorption = haemoglobin @ _get_extinction_matrix(nm) + np.outer(
        water_fractions, _interpolate_water_absorption(nm)
    )
    # CSF has no haemoglobin. Its published absorption is constant; water adds to it above 850 nm.
    csf = list(_TISSUES).index("csf")
    absorption[csf] = mua[csf, 1] + np.maximum(
        _interpolate_water_absorption(nm) - _interpolate_water_absorption(_ANCHORS_NM)[1], 0
    )
    power = np.log(musp[:, 1:] / musp[:, :1]) / np.log(_ANCHORS_NM[1] / _ANCHORS_NM[0])
    scattering = musp[:, :1] * (nm / _ANCHORS_NM[0]) ** power

    def build_table(values: np.ndarray | float, long_name: str, units: str) -> xr.DataArray:
        full = np.full(absorption.shape, values)
        return set_metadata(
            xr.DataArray(full, dims=("tissue", "wavelength")), long_name, units=units
        )

    variables = {
        "mua": build_table(absorption, "absorption coefficient", "1/mm"),
        "musp": build_table(scattering, "reduced scattering coefficient", "1/mm"),
        "g": build_table(ANISOTROPY, "scattering anisotropy", "1"),
        "n": build_table(REFRACTIVE_INDEX, "refractive index", "1"),
    }
    coords = {"tissue": list(_TISSUES), "wavelength": ("wavelength", nm, {"units": "nm"})}
    return add_provenance(xr.Dataset(variables, coords), "tissue_properties")


def _interpolate_water_absorption(nm: np.ndarray) -> np.ndarray:
    return np.exp(np.interp(nm, _WATER_NM, np.log(_WATER)))


def _get_extinction_matrix(nm: np.ndarray) -> np.ndarray:
    return extinction(nm.tolist()).transpose("chromo", "wavelength").values
