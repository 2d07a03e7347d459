"""Voxelwise ordinary least squares (OLS), fitted to the steady volumes."""

from typing import Any

import numpy as np
import xarray as xr

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.xarray_utils import align_labels, require_finite
from dotkit.multiecho.time_series import get_steady_index, order_dims


def build_design_matrix(mixing: xr.DataArray, series: xr.DataArray) -> np.ndarray:
    """Align the mixing matrix with ``series`` in time, and z-score it by the steady volumes."""
    mixing = order_dims(mixing, "time", "component", name="mixing")
    require_finite(mixing, "mixing")
    regressors = align_labels(mixing, series, "time", names=("mixing matrix", "run")).values
    steady_rows = regressors[get_steady_index(series)]
    if np.linalg.matrix_rank(steady_rows - steady_rows.mean(axis=0)) < steady_rows.shape[1]:
        raise InputError(
            f"The {steady_rows.shape[1]} columns of mixing must be linearly independent over the "
            f"{len(steady_rows)} steady volumes. Remove constant or repeated columns."
        )
    return (regressors - steady_rows.mean(axis=0)) / steady_rows.std(axis=0)


def fit_coefficients(regressors: np.ndarray, values: np.ndarray, steady: Any) -> np.ndarray:
    """Fit (time, voxel) ``values`` to centred ``regressors``; return (regressor, voxel)."""
    inverse = np.linalg.pinv(regressors[steady]).astype(np.float32)
    fitted = np.empty((len(inverse), values.shape[1]), np.float32)
    for chunk in split_range(values.shape[1], len(values)):
        fitted[:, chunk] = apply_pseudo_inverse(inverse, values[steady, chunk])
    return fitted


def apply_pseudo_inverse(inverse: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Multiply (time, voxel) ``values`` by centred regressors' pseudo-inverse; NaN gives 0."""
    block = values.astype(inverse.dtype)
    # The mean contributes only rounding error to the product.
    block -= np.full(len(block), 1 / len(block), np.float32) @ block
    fitted = inverse @ block
    return fitted if np.isfinite(fitted).all() else np.nan_to_num(fitted, posinf=0, neginf=0)


def regress_out(
    targets: np.ndarray, regressors: np.ndarray, steady: Any = slice(None)
) -> np.ndarray:
    """Return ``targets`` minus their least-squares fit by ``regressors``."""
    return targets - regressors @ (np.linalg.pinv(regressors[steady]) @ targets[steady])


def build_legendre_basis(volume_count: int, degree: int) -> np.ndarray:
    """Return Legendre polynomials of degree 0 to ``degree``, with shape (time, degree + 1)."""
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, volume_count), degree)
