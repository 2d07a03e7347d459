"""Smoothing, detrending and confound regression, through nilearn."""

import nibabel as nib
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.geometry.volume.voxel_grid import get_grid, get_voxel_indices
from dotkit.multiecho.regression import build_legendre_basis
from dotkit.multiecho.time_series import get_steady_index

_VOLUME_CHUNK_SIZE, _VOXEL_CHUNK_SIZE = 32, 4096


def smooth(series: xr.DataArray, *, fwhm: float) -> xr.DataArray:
    """Smooth spatially with a Gaussian kernel, normalised so that the brain's edge is not dimmed.

    Parameters
    ----------
    series
        A map, a series or all echoes, with a ``voxel`` dimension.
    fwhm
        Full width at half maximum, in mm.

    Returns
    -------
    xarray.DataArray
        Smoothed data with the dimensions of ``series``.
    """
    from nilearn.image import smooth_img

    require_positive("fwhm", fwhm)
    shape, affine = get_grid(series)
    transposed = series.transpose(..., "voxel")
    grid_indices = tuple(get_voxel_indices(series))
    has_signal = series["good_echoes"].values > 0 if "good_echoes" in series.coords else True
    inside = np.broadcast_to(has_signal, (1, len(grid_indices[0])))

    def smooth_rows(rows: np.ndarray) -> np.ndarray:
        volumes = np.zeros((*shape, len(rows)), np.float32)
        volumes[grid_indices] = (rows * inside).T
        return np.asarray(smooth_img(nib.Nifti1Image(volumes, affine), fwhm).dataobj)[
            grid_indices
        ].T

    rows = transposed.values.reshape(-1, len(grid_indices[0]))
    chunks = split_range(len(rows), chunk_size=_VOLUME_CHUNK_SIZE)
    values = np.concatenate([smooth_rows(rows[chunk]) for chunk in chunks])
    values /= np.where(inside, smooth_rows(inside), np.inf)
    result = transposed.copy(deep=False, data=values.reshape(transposed.shape))
    return add_provenance(result.transpose(*series.dims), "smooth", fwhm=fwhm)


def clean(
    series: xr.DataArray, confounds: ArrayLike | None = None, *, degree: int = 5
) -> xr.DataArray:
    """Remove polynomial trends and confounds in one regression.

    Each voxel keeps its mean, so echoes can be cleaned and then combined.

    Parameters
    ----------
    series
        A series or all echoes, with a ``time`` dimension.
    confounds
        One row for each volume of ``series``: motion, tissue means or `nuisance_regressors`.
    degree
        Highest degree of the Legendre polynomials.

    Returns
    -------
    xarray.DataArray
        The cleaned steady volumes, with the dimensions of ``series``.
    """
    from nilearn import signal

    transposed = series.transpose("time", ...)
    volume_count, steady = len(transposed), get_steady_index(series)
    if isinstance(confounds, xr.DataArray):
        confounds = confounds.transpose("time", ...).sel(time=series["time"])
    table = np.empty((volume_count, 0)) if confounds is None else np.asarray(confounds, float)
    if len(table) != volume_count or not np.isfinite(table[steady]).all() or degree < 0:
        raise InputError(
            f"confounds must have {volume_count} finite rows and degree must be at least 0, got "
            f"{len(table)} rows and degree={degree}. Fill the first row of a derivative with 0."
        )
    model = np.column_stack([build_legendre_basis(volume_count, degree)[:, 1:], table])[steady]
    if model.shape[1] + 1 >= len(model):
        raise InputError(
            f"{len(model)} steady volumes allow at most {len(model) - 2} regressors, got "
            f"{model.shape[1]}."
        )
    steady_series = transposed.isel(time=steady)
    values = steady_series.values.reshape(len(model), -1).astype(np.float32)
    options = {"detrend": False, "standardize": None, "filter": False, "ensure_finite": True}
    # nilearn makes several float64 copies, so the voxels are processed in chunks.
    for chunk in split_range(values.shape[1] if model.size else 0, chunk_size=_VOXEL_CHUNK_SIZE):
        block = values[:, chunk]
        mean = block.mean(axis=0)
        block[:] = signal.clean(block - mean, confounds=model, **options) + mean
    result = steady_series.copy(deep=False, data=values.reshape(steady_series.shape)).transpose(
        *series.dims
    )
    return add_provenance(result, "clean", degree=degree, regressors=model.shape[1])
