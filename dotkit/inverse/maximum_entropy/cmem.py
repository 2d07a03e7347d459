"""Coherent maximum entropy on the mean (cMEM), as published by Cai et al. (2022).

It uses a single parcellation, with a prior from MSP scores and a minimum-norm image.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from operator import call

import numpy as np
from scipy import sparse

from dotkit.core.exceptions import InputError
from dotkit.core.parallel import thread_map
from dotkit.inverse.inverse_problem import FieldOfView, InverseProblem, VariableSpec
from dotkit.inverse.maximum_entropy.dual_solver import solve_dual
from dotkit.inverse.maximum_entropy.laplacian_kernel import compute_smoothing_kernel
from dotkit.inverse.maximum_entropy.msp import compute_msp_scores
from dotkit.inverse.maximum_entropy.parcel_prior import ParcelPrior
from dotkit.inverse.maximum_entropy.parcellation import UNASSIGNED, grow_parcels
from dotkit.inverse.maximum_entropy.settings import TiledSettings
from dotkit.inverse.ridge import (
    RidgeSolver,
    compute_column_energy,
    compute_depth_weights,
    compute_original_candidates,
    find_l_curve_corner,
)

# Above this channel count, the minimum-norm image and the MSP scores run in parallel threads.
_MAX_SERIAL_CHANNELS = 200

CMEM_VARIABLES = {
    "score": VariableSpec(("vertex",), "mean MSP score"),
    "objective": VariableSpec(("time",), "minimum of the dual"),
    "gain": VariableSpec(("time",), "amplitude calibration"),
}


@dataclass(frozen=True)
class Mesh:
    """The edge lengths and the smoothing kernel of a field of view."""

    edge_lengths: sparse.csr_array
    kernel: sparse.csr_array


@lru_cache(maxsize=4)
def build_mesh(view: FieldOfView, smoothness: float, in_mm: bool) -> Mesh:
    """Return the mesh, with lengths in mm or in edges. It is independent of the data, so cached."""
    adjacency = view.extract_subgraph(view.cortex.adjacency)
    edge_lengths = view.extract_subgraph(view.cortex.edge_lengths) if in_mm else adjacency
    return Mesh(edge_lengths, compute_smoothing_kernel(adjacency, smoothness))


@dataclass(frozen=True)
class DualProblem:
    """The inputs of `solve_dual` for all samples, and each vertex's mean MSP score."""

    data: np.ndarray
    prior: ParcelPrior
    activation: np.ndarray
    energy: np.ndarray
    mean_score: np.ndarray


def build_dual_problem(
    problem: InverseProblem, mesh: Mesh, settings: TiledSettings, case: int
) -> DualProblem:
    """Grow parcels from the MSP scores, and scale their prior by a minimum-norm image."""
    noise_std = np.sqrt(problem.compute_noise_variance(case))
    matrix, changes = problem.get_matrix(case), problem.compute_changes(case)
    column_energy = compute_column_energy(matrix)

    def compute_minimum_norm_power() -> np.ndarray:
        variance = compute_depth_weights(column_energy, settings.omega2, settings.weight_floor)
        solver = RidgeSolver(matrix, variance)
        candidates = compute_original_candidates(column_energy, column_energy, settings.omega2)
        corner_index = find_l_curve_corner(*solver.compute_l_curve(changes, candidates))
        image = solver.solve(changes, candidates[corner_index])
        return np.square(image, out=image)

    tasks = [compute_minimum_norm_power, lambda: compute_msp_scores(matrix, changes)]
    power, scores = (thread_map if len(matrix) > _MAX_SERIAL_CHANNELS else map)(call, tasks)
    peak_power = power.max(axis=0)
    mean_score = scores.mean(axis=1, dtype=float)
    radius = settings.parcel_order or settings.parcel_radius
    labels = grow_parcels(mesh.edge_lengths, mean_score, radius)
    if (labels == UNASSIGNED).all():
        name = "parcel_order" if settings.parcel_order else "parcel_radius"
        raise InputError(
            f"No parcel can be formed with {name}={radius:g}: the sensitivity's vertices are not "
            "connected on cortex, or their edges exceed the radius. Check that cortex is in mm."
        )
    # The maximum sensitivity and the maximum minimum-norm power set the units of the prior.
    relative_energy = column_energy / matrix.max() ** 2
    weights = compute_depth_weights(relative_energy, settings.omega1, settings.weight_floor)
    whitened_sensitivity = np.divide(matrix.T, noise_std, order="C")
    prior = ParcelPrior(labels, mesh.kernel, peak_power.max() * weights, whitened_sensitivity)
    energy = prior.compute_parcel_means(power) / np.where(peak_power > 0, peak_power, 1)[:, None]
    data = np.divide(changes.T, noise_std, order="C")
    activation = prior.compute_activation(scores)
    return DualProblem(data, prior, activation, settings.variance_factor * energy, mean_score)


def solve_cmem(problem: InverseProblem, settings: TiledSettings) -> list[dict[str, np.ndarray]]:
    """Return the image and diagnostics of each case."""
    mesh = build_mesh(problem.field_of_view, settings.smoothness, settings.parcel_order is None)
    solve_case = partial(_solve_case, problem, mesh, settings)
    return list(thread_map(solve_case, range(len(problem)), "MEM"))


def _solve_case(
    problem: InverseProblem, mesh: Mesh, settings: TiledSettings, case: int
) -> dict[str, np.ndarray]:
    dual = build_dual_problem(problem, mesh, settings, case)
    prior = dual.prior
    solution = solve_dual(prior.factors, prior.bounds, dual.data, dual.activation, dual.energy)
    gain = np.ones(len(dual.data))
    if settings.calibrate:
        # At the minimum of the dual, the multipliers equal the residual.
        fit = dual.data - solution.multipliers
        np.divide(np.vecdot(fit, dual.data), np.vecdot(fit, fit), out=gain, where=fit.any(axis=1))
    return {
        "absorption": prior.compute_image(solution, gain[:, None] * dual.energy),
        "probability": prior.map_to_vertices(solution.posterior),
        "parcel": prior.labels,
        "score": dual.mean_score,
        "objective": solution.objective,
        "gain": gain,
    }
