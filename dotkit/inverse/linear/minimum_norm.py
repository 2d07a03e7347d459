"""Depth-weighted minimum-norm estimate (MNE), with regularisation chosen by the L-curve."""

from typing import Any, Literal

import numpy as np
import xarray as xr

from dotkit.core.intervals import Interval
from dotkit.core.parallel import limit_blas_threads, thread_map
from dotkit.core.validation import require_choice, require_fraction, require_positive
from dotkit.geometry.mesh.surface import Surface
from dotkit.inverse.inverse_problem import ABSORPTION, InverseProblem, VariableSpec
from dotkit.inverse.noise_covariance import estimate_correlation_length, estimate_noise_std
from dotkit.inverse.ridge import (
    WEIGHT_FLOOR,
    RidgeSolver,
    compute_column_energy,
    compute_depth_weights,
    compute_original_candidates,
    find_l_curve_corner,
)

# Fractions of the largest eigenvalue, so that the range is independent of the vertex count.
_RELATIVE_CANDIDATES = np.logspace(-2.5, 0.5, 40)

_VARIABLE_SPECS = {
    "absorption": ABSORPTION,
    "regularisation": VariableSpec((), "regularisation over the largest eigenvalue"),
    "candidate_regularisation": VariableSpec(
        ("candidate",), "regularisation over the largest eigenvalue"
    ),
    "misfit": VariableSpec(("candidate",), "norm of the misfit over its largest"),
    "size": VariableSpec(("candidate",), "norm of the weighted image over its largest"),
}


def minimum_norm(
    sensitivity: xr.DataArray,
    data: xr.DataArray,
    cortex: Surface,
    *,
    baseline: Interval | None = None,
    window: Interval | None = None,
    variant: Literal["default", "original"] = "default",
    omega: float = 0.5,
    regularisation: float | None = None,
    noise: xr.DataArray | None = None,
) -> xr.Dataset:
    """Reconstruct absorption changes by the depth-weighted minimum-norm estimate (MNE).

    Each channel is divided by its noise standard deviation, and the regularisation is chosen by
    the L-curve unless it is specified.

    Parameters
    ----------
    sensitivity
        Sensitivity in mm, with dimensions ``channel`` and ``vertex``, and usually ``wavelength``.
        Channels that are missing from ``data`` are not used.
    data
        Changes in optical density, with dimensions ``channel`` and ``time`` (s). Other dimensions,
        such as ``wavelength`` and ``trial_type``, are reconstructed independently.
    cortex
        The surface that ``vertex`` indexes.
    baseline
        Closed interval, in s, from which each channel's mean and noise variance are estimated. It
        must have at least 5 samples. By default, all samples up to 0 s.
    window
        Closed interval to reconstruct, in s. By default, all samples.
    variant
        ``"original"`` is the comparison method of Cai et al. (2022). It does not subtract the
        baseline mean, does not shrink the channels' noise variances, has no floor on the depth
        weights, and has L-curve candidates that depend on the number of vertices.
    omega
        Depth-weighting exponent, from 0 to 1. A vertex's prior variance is the squared norm of its
        whitened sensitivity to the power ``-omega``.
    regularisation
        Regularisation as a fraction of the largest eigenvalue of the weighted system. By default,
        the corner of the L-curve.
    noise
        Noise samples in optical density, with dimension ``channel``, to use instead of the
        baseline's, such as those of `dotkit.fnirs.trial_noise`. Its ``time`` and any dimensions
        that ``data`` lacks are pooled.

    Returns
    -------
    xarray.Dataset
        ``absorption`` in 1/mm, with dimensions ``vertex`` and ``time``, and the ``regularisation``
        that was used. The L-curve has dimension ``candidate``: the residual norm ``misfit`` and the
        weighted solution norm ``size``, each divided by its maximum, at each
        ``candidate_regularisation``. All variables also have the other dimensions of ``data``.

    References
    ----------
    Cai, Z. et al. Diffuse optical reconstructions of functional near infrared spectroscopy data
    using maximum entropy on the mean. Scientific Reports 12, 2316 (2022).

    Examples
    --------
    A simulated absorption change at vertex 2 of a four-vertex surface, from 0 s on:

    >>> import numpy as np
    >>> import xarray as xr
    >>> import dotkit as dk
    >>> vertices = np.array([[0.0, 0, 0], [10, 0, 0], [0, 10, 0], [10, 10, 0]])
    >>> cortex = dk.geometry.Surface(vertices, np.array([[0, 1, 2], [1, 3, 2]]))
    >>> coords = {"channel": ["S1D1", "S1D2", "S2D1", "S2D2"], "vertex": np.arange(4)}
    >>> sensitivity = xr.DataArray(np.eye(4) + 0.2, coords)
    >>> time = xr.DataArray(np.arange(-10.0, 11), dims="time")
    >>> data = (sensitivity.sel(vertex=2, drop=True) * 1e-3 * (time > 0)).assign_coords(time=time)
    >>> data += np.random.default_rng(0).normal(0, 1e-5, data.shape)
    >>> image = dk.inverse.minimum_norm(sensitivity, data, cortex)
    >>> int(image.absorption.sel(time=5).idxmax("vertex"))
    2
    """
    require_choice("variant", variant, ("default", "original"))
    is_original = variant == "original"
    require_fraction("omega", omega)
    if regularisation is not None:
        require_positive("regularisation", regularisation)
    problem = InverseProblem(sensitivity, data, cortex, baseline, window, noise=noise)

    def solve_case(case: int) -> dict[str, Any]:
        matrix, samples = problem.get_matrix(case), problem.samples[case]
        if is_original:
            changes = samples[:, problem.in_window]
            noise_std = np.sqrt(problem.compute_noise_variance(case))
        else:
            changes = problem.compute_changes(case)
            noise_std = estimate_noise_std(
                problem.get_noise_samples(case), estimate_correlation_length(samples)
            )
        whitened, changes = matrix / noise_std[:, None], changes / noise_std[:, None]
        energy = compute_column_energy(whitened)
        weights = compute_depth_weights(energy, omega, 0 if is_original else WEIGHT_FLOOR)
        solver = RidgeSolver(whitened, weights)
        max_eigenvalue = solver.eigenvalues[-1]
        candidates = _RELATIVE_CANDIDATES * max_eigenvalue
        if is_original:
            scaled_energy = compute_column_energy(matrix / noise_std.mean())
            candidates = compute_original_candidates(scaled_energy, energy, omega)
        residual_norms, solution_norms = solver.compute_l_curve(
            changes, candidates, noise_std if is_original else None
        )
        corner_index = find_l_curve_corner(residual_norms, solution_norms)
        relative_regularisation = regularisation or candidates[corner_index] / max_eigenvalue
        return {
            "absorption": solver.solve(changes, relative_regularisation * max_eigenvalue),
            "regularisation": relative_regularisation,
            "candidate_regularisation": candidates / max_eigenvalue,
            "misfit": residual_norms / (residual_norms.max() or 1),
            "size": solution_norms / (solution_norms.max() or 1),
        }

    with limit_blas_threads():
        solutions = list(thread_map(solve_case, range(len(problem)), "Minimum norm"))
    return problem.build_dataset(
        solutions, _VARIABLE_SPECS, method="minimum_norm", variant=variant, omega=omega
    )
