"""Multi-echo sparse paradigm-free mapping (ME-SPFM)."""

from typing import Literal

import numpy as np
import xarray as xr

from dotkit import response
from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.parallel import limit_blas_threads, thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_in_range
from dotkit.core.xarray_utils import build_variable, get_coords_along
from dotkit.multiecho.analysis.lars import solve_lasso_paths
from dotkit.multiecho.masking import adaptive_mask
from dotkit.multiecho.regression import build_legendre_basis, regress_out
from dotkit.multiecho.time_series import align_voxels, get_steady_index, sort_echoes

_VOXEL_CHUNK_SIZE = 512
_MAD_TO_SD = 1.4826


def spfm(
    echoes: xr.DataArray,
    good_echoes: xr.DataArray | None = None,
    *,
    model: Literal["spike", "block"] = "spike",
    criterion: Literal["bic", "noise"] = "bic",
    detrend: int = 3,
    hrf: response.DoubleGamma = response.CANONICAL,
) -> xr.Dataset:
    """Deconvolve each voxel's changes of R2* without knowledge of the paradigm (ME-SPFM).

    Parameters
    ----------
    echoes
        Signal with dimensions (echo, time, voxel), for the run or any selection of its voxels.
    good_echoes
        Output of `adaptive_mask`, which is called by default.
    model
        "spike" assumes sparse activity; "block" assumes sparse changes of activity.
    criterion
        "bic" selects the point of the lasso path by BIC; "noise" stops at the universal threshold.
    detrend
        Degree of the polynomial trend that is removed first.
    hrf
        Haemodynamic response function.

    Returns
    -------
    xarray.Dataset
        The ``activity`` and the ``fitted`` change of R2*, in 1/s, with dimensions (time, voxel).
        Activation is negative.

    References
    ----------
    Caballero-Gaudes et al. (2019).
    """
    require_choice("model", model, ("spike", "block"))
    require_choice("criterion", criterion, ("bic", "noise"))
    echoes = sort_echoes(echoes)
    adaptive = adaptive_mask(echoes) if good_echoes is None else good_echoes
    good_count, echo_times = (
        align_voxels(adaptive, echoes, "adaptive mask").values,
        echoes["echo_time"].values,
    )
    steady, volume_count, signal = get_steady_index(echoes), echoes.shape[1], echoes.values
    require_in_range("detrend", detrend, 0, len(signal[0, steady]) // 2 - 2)
    steps = np.diff(echoes["time"].values)
    if not np.allclose(steps, steps[0], rtol=1e-3):
        raise InputError(
            "The volumes must be evenly spaced. Use exclude= in read in place of dropping them."
        )
    convolution = response.convolution_matrix(volume_count, steps[0], hrf=hrf)
    basis = np.tri(volume_count) if model == "block" else np.eye(volume_count)
    trends = np.linalg.qr(build_legendre_basis(volume_count, detrend)[steady])[0]
    # Block regressors keep their trends: otherwise a staircase of steps could model one at no cost.
    columns = regress_out(
        (convolution @ basis)[steady], trends[:, :1] if model == "block" else trends
    )
    gram = columns.T @ columns
    universal_threshold = np.sqrt(2 * np.log(len(columns)) * np.median(np.diag(gram)))
    activity = np.zeros(echoes.shape[1:], np.float32)

    def solve_chunk(indices: np.ndarray) -> None:
        is_used = np.arange(len(echo_times))[:, None] < good_count[indices]
        change = np.where(is_used[:, None], signal[:, :, indices][:, steady], 1).astype(float)
        change /= change.mean(axis=1, keepdims=True)
        change -= trends @ (trends.T @ change)
        # Up to a constant, the squared error over all echoes equals that of one weighted series.
        power = echo_times**2 @ is_used
        rate = -np.tensordot(echo_times, change, 1) / power
        details = np.abs(np.diff(rate, axis=0)[::2]) / np.sqrt(2)
        noise = _MAD_TO_SD * np.median(details, axis=0)
        penalty = (
            noise * universal_threshold if criterion == "noise" else np.full(len(indices), -1.0)
        )
        energy, sample_count = (
            (change**2).sum(axis=(0, 1)) / power,
            good_count[indices] * float(len(rate)),
        )
        sparse = solve_lasso_paths(gram, rate.T @ columns, energy, sample_count, penalty).T
        activity[:, indices] = sparse.cumsum(axis=0) if model == "block" else sparse

    voxels = np.flatnonzero(good_count)
    tasks = [voxels[chunk] for chunk in split_range(len(voxels), chunk_size=_VOXEL_CHUNK_SIZE)]
    with limit_blas_threads():
        list(thread_map(solve_chunk, tasks, "ME-SPFM"))
    dims, fitted = ("time", "voxel"), convolution.astype(np.float32) @ activity
    parts = {
        "activity": build_variable(dims, activity, "activity-inducing change in R2*", "1/s"),
        "fitted": build_variable(dims, fitted, "fitted change in R2*", "1/s"),
    }
    result = xr.Dataset(parts, get_coords_along(echoes, *dims))
    return add_provenance(
        result, "spfm", echoes, adaptive, model=model, criterion=criterion, detrend=detrend
    )
