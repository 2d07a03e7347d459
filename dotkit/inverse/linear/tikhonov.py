"""Tikhonov inversion with spatially variant regularisation, as used in high-density DOT."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import linalg
from scipy.sparse.linalg import eigsh

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError, SolverError
from dotkit.core.formatting import format_list
from dotkit.core.intervals import Interval
from dotkit.core.parallel import limit_blas_threads, thread_map
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import require_dims, require_finite
from dotkit.geometry.mesh.surface import Surface
from dotkit.inverse.inverse_problem import (
    ABSORPTION,
    ZERO_SENSITIVITY_MESSAGE,
    DataCases,
    align_sensitivity,
    get_spatial_coords,
    get_spatial_dimension,
)
from dotkit.inverse.noise_covariance import estimate_whiteners
from dotkit.inverse.ridge import compute_column_energy, compute_depth_weights
from dotkit.inverse.smoothing import GaussianSmoother

_COLUMN_CHUNK_SIZE = 4096
# Rounding errors grow as 1 / lambda1². Below this, float32 loses the third significant digit.
_MIN_FLOAT32_LAMBDA1 = 0.005
# Smaller weighted sensitivities are set to zero, because their products would be slow subnormals.
_MIN_WEIGHTED_SENSITIVITY = 1e-12
_MAX_DENSE_EIGENSOLVER_SIZE = 200


def tikhonov(
    sensitivity: xr.DataArray,
    data: xr.DataArray,
    cortex: Surface | None = None,
    *,
    baseline: Interval | None = None,
    window: Interval | None = None,
    lambda1: float = 0.01,
    lambda2: float = 0.1,
    smoothing: float = 0.0,
    noise: xr.DataArray | None = None,
) -> xr.Dataset:
    """Reconstruct absorption changes by Tikhonov inversion with spatially variant regularisation.

    This is the usual method of high-density DOT. To reconstruct several data sets on the same
    channels, build a `TikhonovOperator` once.

    Parameters
    ----------
    sensitivity
        Sensitivity in mm, with dimensions ``channel`` and either ``vertex`` or ``voxel``, and
        usually ``wavelength``. Channels that are missing from ``data`` are not used. A float32
        sensitivity gives a float32 image, unless ``lambda1`` is below 0.005.
    data
        Changes in optical density, with dimensions ``channel`` and ``time`` (s). Other dimensions,
        such as ``wavelength`` and ``trial_type``, are reconstructed independently.
    cortex
        The surface that ``vertex`` indexes. Not needed for voxels.
    baseline
        Closed interval, in s, whose mean is subtracted from the data. By default, nothing is
        subtracted. It is not used to estimate the noise.
    window
        Closed interval to reconstruct, in s. By default, all samples.
    lambda1
        Regularisation parameter: ``lambda1**2`` times the largest eigenvalue of the weighted system
        is added to its diagonal.
    lambda2
        Spatially variant regularisation parameter: the floor of the depth weighting, as a fraction
        of the largest squared column norm of the sensitivity.
    smoothing
        Standard deviation of Gaussian smoothing in mm, from 0 to 20, as in `smooth`.
    noise
        Resting optical density, preprocessed like the data, with the sensitivity's ``channel`` and
        ``wavelength`` dimensions. A dense array needs several minutes. Data and sensitivity are
        whitened by its covariance, and ``lambda1`` should then be near 0.5.

    Returns
    -------
    xarray.Dataset
        ``absorption`` in 1/mm, with the other dimensions of ``data``, then ``vertex`` or ``voxel``,
        and ``time``.

    References
    ----------
    Tripathy, K. et al. Decoding visual information from high-density diffuse optical tomography
    neuroimaging data. NeuroImage (2021).

    Examples
    --------
    A simulated absorption change of 0.001/mm in one of three voxels:

    >>> import numpy as np
    >>> import xarray as xr
    >>> import dotkit as dk
    >>> coords = {"channel": ["S1D1", "S1D2", "S2D1"], "voxel": np.arange(3)}
    >>> sensitivity = xr.DataArray(np.eye(3) + 0.2, coords)
    >>> data = (1e-3 * sensitivity.sel(voxel=1, drop=True)).expand_dims(time=[0.0])
    >>> image = dk.inverse.tikhonov(sensitivity, data)
    >>> round(image.absorption.sel(voxel=1, time=0).item(), 4)
    0.001
    """
    require_dims(sensitivity, "channel", name="The sensitivity")
    operator = TikhonovOperator(
        align_sensitivity(sensitivity, data),
        cortex,
        lambda1=lambda1,
        lambda2=lambda2,
        smoothing=smoothing,
        noise=noise,
    )
    return operator.apply(data, baseline=baseline, window=window)


class TikhonovOperator:
    """The inverse operator of `tikhonov`, factorised once for use on many data sets.

    The depth weights and the regularisation depend on the channels, so select the good channels of
    the sensitivity first.

    Parameters
    ----------
    sensitivity
        Sensitivity in mm, with dimensions ``channel`` and either ``vertex`` or ``voxel``, and
        usually ``wavelength``.
    cortex
        The surface that ``vertex`` indexes. Not needed for voxels.
    lambda1, lambda2
        Regularisation and spatially variant regularisation parameters, as in `tikhonov`.
    smoothing
        Standard deviation of Gaussian smoothing in mm, from 0 to 20.
    noise
        Resting optical density whose covariance whitens the problem, as in `tikhonov`.
    """

    def __init__(
        self,
        sensitivity: xr.DataArray,
        cortex: Surface | None = None,
        *,
        lambda1: float = 0.01,
        lambda2: float = 0.1,
        smoothing: float = 0.0,
        noise: xr.DataArray | None = None,
    ) -> None:
        require_positive("lambda1", lambda1)
        require_positive("lambda2", lambda2)
        require_dims(sensitivity, "channel", name="The sensitivity")
        self._spatial_dim = get_spatial_dimension(sensitivity)
        self._spatial_coords = get_spatial_coords(sensitivity, cortex)
        self.parameters = {"lambda1": lambda1, "lambda2": lambda2, "smoothing": smoothing}
        self.parameters["noise_weighted"] = noise is not None
        self._smoother = GaussianSmoother(self._spatial_coords, cortex, smoothing, "smoothing")
        transposed = sensitivity.transpose(..., "channel", self._spatial_dim)
        # Data are aligned with these row indices, so that the sensitivity need not be retained.
        rows = transposed.isel({self._spatial_dim: 0}, drop=True)
        self._row_indices = rows.copy(data=np.arange(rows.size).reshape(rows.shape))
        whiteners = None if noise is None else estimate_whiteners(noise, rows)
        self._input_metadata = [
            xr.DataArray(attrs=array.attrs) for array in (sensitivity, noise) if array is not None
        ]
        self._systems = []
        for index in np.ndindex(transposed.shape[:-2]):
            matrix = transposed.values[index]
            if matrix.dtype != np.float32 or lambda1 < _MIN_FLOAT32_LAMBDA1:
                matrix = np.asarray(matrix, float)
            whitener = None if whiteners is None else whiteners[index]
            if whitener is not None:
                matrix = whitener.astype(matrix.dtype) @ matrix
            energy = compute_column_energy(matrix).astype(float)
            if not np.isfinite(energy).all():
                require_finite(sensitivity, "The sensitivity")
            self._systems.append(_FactorisedSystem(matrix, energy, lambda1, lambda2, whitener))

    def apply(
        self,
        data: xr.DataArray,
        *,
        baseline: Interval | None = None,
        window: Interval | None = None,
    ) -> xr.Dataset:
        """Reconstruct absorption changes from data on the operator's channels.

        Parameters
        ----------
        data
            Changes in optical density, with dimensions ``channel`` and ``time`` (s), and any
            others. The channels must be those of the operator, in any order.
        baseline
            Closed interval, in s, whose mean is subtracted. By default, nothing is subtracted.
        window
            Closed interval to reconstruct, in s. By default, all samples.

        Returns
        -------
        xarray.Dataset
            ``absorption`` in 1/mm, with the other dimensions of ``data``, then ``vertex`` or
            ``voxel``, and ``time``.
        """
        rows = align_sensitivity(self._row_indices, data)
        channel_count = self._row_indices.sizes["channel"]
        if rows.sizes["channel"] < channel_count:
            missing = self._row_indices.indexes["channel"].difference(rows.indexes["channel"])
            raise InputError(
                "The data must have all channels of the operator, but lack channel "
                f"{format_list(missing)}. Build it from sensitivity.sel(channel=data.channel)."
            )
        cases = DataCases(
            data, self._spatial_coords, baseline, window, other_inputs=self._input_metadata
        )
        sizes = dict(zip((*cases.dims, "channel"), cases.data.shape, strict=False))
        system_indices, channel_indices = np.divmod(
            rows.variable.set_dims(sizes).values.reshape(-1, channel_count), channel_count
        )
        solutions = []
        for case, system_index in enumerate(system_indices[:, 0]):
            changes = (
                cases.compute_changes(case) if baseline else cases.samples[case][:, cases.in_window]
            )
            image = self._systems[system_index].solve(changes[channel_indices[case].argsort()])
            solutions.append({"absorption": self._smoother.smooth_in_place(image)})
        specs = {"absorption": replace(ABSORPTION, dims=(self._spatial_dim, "time"))}
        return cases.build_dataset(solutions, specs, method="tikhonov", **self.parameters)


class _ColumnBlock(NamedTuple):
    """Consecutive columns of the weighted sensitivity B, without their all-zero rows."""

    columns: slice
    rows: np.ndarray
    values: np.ndarray


class _FactorisedSystem:
    """Cholesky solver of x = W Bᵀ (B Bᵀ + λ₁² e I)⁻¹ y, for B = A W and e = max eig(B Bᵀ)."""

    # Blocks run on our threads, because BLAS threads would busy-wait between the products.
    @limit_blas_threads()
    def __init__(
        self,
        matrix: np.ndarray,
        energy: np.ndarray,
        lambda1: float,
        lambda2: float,
        whitener: np.ndarray | None,
    ) -> None:
        self.whitener = whitener
        if not energy.any():
            raise InputError(ZERO_SENSITIVITY_MESSAGE)
        self.weights = np.sqrt(compute_depth_weights(energy, 1, lambda2)).astype(matrix.dtype)

        def weight_block(columns: slice) -> tuple[_ColumnBlock, np.ndarray]:
            rows = np.flatnonzero(matrix[:, columns].any(axis=1))
            values = matrix[rows, columns]
            values *= self.weights[columns]
            values[np.abs(values) < _MIN_WEIGHTED_SENSITIVITY] = 0
            return _ColumnBlock(columns, rows, values), values @ values.T

        self.blocks, gram = [], np.zeros((len(matrix),) * 2)
        chunks = split_range(matrix.shape[1], chunk_size=_COLUMN_CHUNK_SIZE)
        for block, block_gram in thread_map(weight_block, chunks):
            self.blocks.append(block)
            rows = block.rows
            # Summing the blocks in float64 limits the float32 rounding error to that of one block.
            gram[np.s_[:] if len(rows) == len(gram) else np.ix_(rows, rows)] += block_gram
        gram[np.diag_indices_from(gram)] += lambda1**2 * _compute_max_eigenvalue(gram)
        try:
            self.factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError as error:
            raise SolverError(
                "lambda1 must be large enough to make the system positive definite, got "
                f"{lambda1:g}. Increase it."
            ) from error

    @limit_blas_threads()
    def solve(self, data: np.ndarray) -> np.ndarray:
        data = data if self.whitener is None else self.whitener @ data
        dual = linalg.cho_solve(self.factor, data, check_finite=False).astype(self.weights.dtype)
        image = np.empty((len(self.weights), data.shape[1]), dual.dtype)

        def backproject_block(block: _ColumnBlock) -> None:
            np.matmul(block.values.T, dual[block.rows], out=image[block.columns])
            image[block.columns] *= self.weights[block.columns, None]

        list(thread_map(backproject_block, self.blocks))
        return image


def _compute_max_eigenvalue(gram: np.ndarray) -> float:
    if len(gram) <= _MAX_DENSE_EIGENSOLVER_SIZE:
        return np.linalg.eigvalsh(gram)[-1]
    initial_vector = np.random.default_rng(0).random(len(gram))
    return eigsh(gram, 1, which="LA", v0=initial_vector, tol=1e-10, return_eigenvectors=False)[0]
