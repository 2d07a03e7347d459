"""Wavelengths, frequencies and phantoms of Pera et al., Biomed. Opt. Express 9, 661 (2018)."""

import numpy as np
import xarray as xr

from dotkit.sfdi.xarray_utils import build_coordinate, get_quantity_attrs

WAVELENGTHS = (659.0, 691.0, 731.0, 851.0)
FREQUENCIES = (0.0, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)
# Table 3: μa at the four wavelengths, then μs′. The first eight are the training set.
_PHANTOMS = (
    (0.037, 0.034, 0.030, 0.016, 0.90, 0.84, 0.80, 0.67),
    (0.038, 0.033, 0.029, 0.014, 0.71, 0.66, 0.64, 0.55),
    (0.035, 0.031, 0.026, 0.012, 1.9, 1.8, 1.7, 1.6),
    (0.071, 0.062, 0.054, 0.027, 1.1, 1.1, 1.0, 0.96),
    (0.0018, 0.0019, 0.0016, 0.00058, 1.2, 1.1, 1.0, 0.88),
    (0.040, 0.037, 0.032, 0.017, 1.4, 1.3, 1.3, 1.1),
    (0.11, 0.093, 0.083, 0.044, 0.90, 0.85, 0.81, 0.68),
    (0.012, 0.010, 0.0083, 0.0036, 0.98, 0.92, 0.88, 0.76),
    (0.074, 0.065, 0.059, 0.032, 0.82, 0.77, 0.74, 0.63),
    (0.019, 0.017, 0.014, 0.0066, 0.90, 0.87, 0.84, 0.78),
    (0.068, 0.060, 0.053, 0.027, 1.6, 1.5, 1.4, 1.3),
    (0.019, 0.016, 0.014, 0.0060, 1.3, 1.2, 1.2, 1.1),
    (0.036, 0.032, 0.028, 0.014, 0.93, 0.86, 0.82, 0.69),
    (0.021, 0.020, 0.017, 0.0091, 0.79, 0.74, 0.71, 0.60),
    (0.0025, 0.0026, 0.0021, 0.00071, 1.7, 1.7, 1.6, 1.4),
    (0.0064, 0.0078, 0.0092, 0.0019, 0.93, 0.94, 0.93, 0.96),
)


def phantoms() -> xr.Dataset:
    """Return the optical properties of the 16 silicone phantoms of Pera et al. (2018).

    Returns
    -------
    xarray.Dataset
        ``mua`` and ``musp`` in 1/mm, with the dimensions ``phantom, wavelength``. The coordinate
        ``training`` marks the eight phantoms of the paper's noise model.
    """
    table, dims = np.array(_PHANTOMS), ("phantom", "wavelength")
    numbers = np.arange(1, len(table) + 1)
    return xr.Dataset(
        {
            "mua": (dims, table[:, :4], get_quantity_attrs("mua")),
            "musp": (dims, table[:, 4:], get_quantity_attrs("musp")),
        },
        {
            "phantom": numbers,
            "wavelength": build_coordinate("wavelength", WAVELENGTHS),
            "training": ("phantom", numbers <= 8),
        },
        {"source": "Table 3 of Pera et al. (2018)"},
    )
