"""The dual problem of maximum entropy on the mean (MEM), solved by the Newton-CG method.

With whitened data m, the dual at one sample is the strictly convex function

    Φ(λ) = ½ λᵀλ - λᵀm + Σₖ log(1 - αₖ + αₖ exp(fₖ)),    fₖ = ½ ηₖ λᵀ Rₖ λ,

where Rₖ = Tₖᵀ Tₖ is the channel covariance of parcel k when it is active. Each Rₖ is stored as a
low-rank factor. Newton steps are computed by conjugate gradients (CG), preconditioned by an
earlier Hessian, so that one solver scales from 40 channels to 1,200.
"""

from dataclasses import dataclass

import numpy as np

from dotkit.core.exceptions import SolverError
from dotkit.core.kernels import compiled_fastmath

TOLERANCE = 1e-6
_MAX_ITERATIONS = 500
_ARMIJO_COEFFICIENT = 1e-4
_ROUNDING_TOLERANCE = 1e-12
# A Hessian term this small relative to the identity does not slow CG.
_MIN_PRECONDITIONER_TERM = 1e-3


@dataclass(frozen=True)
class DualSolution:
    """The multipliers λ, the posterior parcel probabilities and Φ, indexed by sample first."""

    multipliers: np.ndarray
    posterior: np.ndarray
    objective: np.ndarray


def solve_dual(
    factors: np.ndarray,
    bounds: np.ndarray,
    data: np.ndarray,
    activation: np.ndarray,
    energy: np.ndarray,
) -> DualSolution:
    """Minimise Φ at every sample, until ‖∇Φ‖ ≤ `TOLERANCE` ‖m‖.

        Parameters
        ----------
        factors
        The rows of all Tₖ, ordered by parcel, shaped (vertex, channel).
    bounds
        Parcel k has the rows ``bounds[k]:bounds[k + 1]`` of ``factors``.
    data
        Whitened data m, shaped (sample, channel).
    activation, energy
        Prior probability α and prior variance scale η, shaped (sample, parcel).
    """
    trace_tolerances = TOLERANCE / 100 / np.maximum(energy.max(axis=0), 1e-200)
    rows, row_bounds = (
        np.empty((len(factors) + len(trace_tolerances), data.shape[1])),
        np.zeros_like(bounds),
    )
    _compress_factors(factors, bounds, trace_tolerances, rows, row_bounds)
    multipliers, posterior = np.zeros_like(data), np.empty_like(energy)
    objective = np.empty(len(data))
    terms = rows[: row_bounds[-1] + len(trace_tolerances)]
    if not _run_newton(
        terms, row_bounds, data, activation, energy, multipliers, posterior, objective
    ):
        raise SolverError(
            f"MEM did not converge in {_MAX_ITERATIONS} iterations: the noise is too small "
            "relative to the signal for double precision. Add a realistic noise level to simulated "
            "data."
        )
    return DualSolution(multipliers, posterior, objective)


@compiled_fastmath
def _compute_dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compiled_fastmath
def _add_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]


@compiled_fastmath
def _assign_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = factor * source[i]


@compiled_fastmath
def _compress_factors(
    factors: np.ndarray,
    bounds: np.ndarray,
    trace_tolerances: np.ndarray,
    rows: np.ndarray,
    row_bounds: np.ndarray,
) -> None:
    """Fill ``rows`` with a pivoted Cholesky factor of each Rₖ, truncated by its residual trace."""
    residual_diagonal = np.empty(factors.shape[1])
    row_count = 0
    for parcel in range(len(trace_tolerances)):
        residual_diagonal[:] = 0
        for vertex in range(bounds[parcel], bounds[parcel + 1]):
            for i in range(len(residual_diagonal)):
                residual_diagonal[i] += factors[vertex, i] ** 2
        trace_tolerance = max(
            trace_tolerances[parcel], _ROUNDING_TOLERANCE * residual_diagonal.sum()
        )
        while (
            residual_diagonal.sum() > trace_tolerance
            and row_count - row_bounds[parcel] < bounds[parcel + 1] - bounds[parcel]
        ):
            pivot, row = residual_diagonal.argmax(), rows[row_count]
            row[:] = 0
            scale = 1 / np.sqrt(residual_diagonal[pivot])
            for vertex in range(bounds[parcel], bounds[parcel + 1]):
                _add_scaled(row, scale * factors[vertex, pivot], factors[vertex])
            for previous_row in range(row_bounds[parcel], row_count):
                _add_scaled(row, -scale * rows[previous_row, pivot], rows[previous_row])
            for i in range(len(residual_diagonal)):
                residual_diagonal[i] -= row[i] ** 2
            row_count += 1
        row_bounds[parcel + 1] = row_count


@compiled_fastmath
def _run_newton(
    terms: np.ndarray,
    row_bounds: np.ndarray,
    data: np.ndarray,
    activation: np.ndarray,
    energy: np.ndarray,
    multipliers: np.ndarray,
    posterior: np.ndarray,
    objective: np.ndarray,
) -> bool:
    """Fill ``multipliers``, ``posterior`` and ``objective``; return whether all converged."""
    # The Hessian is I + Σ weight · term termᵀ. The terms are the factor rows, then each Rₖλ.
    channel_count, weights, squared_norms = (
        data.shape[1],
        np.empty(len(terms)),
        np.empty(len(terms)),
    )
    for r in range(row_bounds[-1]):
        squared_norms[r] = _compute_dot(terms[r], terms[r])
    cholesky = np.empty((0, channel_count))
    trial, step, gradient = (
        np.empty(channel_count),
        np.empty(channel_count),
        np.empty(channel_count),
    )
    for sample in range(len(data)):
        x, gradient_tolerance = (
            multipliers[sample],
            TOLERANCE * np.sqrt(_compute_dot(data[sample], data[sample])),
        )
        # Start at λ = 0, where Φ = 0, and step to the previous sample's solution. While the Hessian
        # has needed no preconditioner it is near the identity, so add the change in the data.
        objective[sample], slope = 0.0, 0.0
        _assign_scaled(step, 1.0, data[sample] if len(cholesky) == 0 else multipliers[sample - 1])
        if sample > 0 and len(cholesky) == 0:
            _add_scaled(step, 1.0, multipliers[sample - 1])
            _add_scaled(step, -1.0, data[sample - 1])
        for _ in range(_MAX_ITERATIONS):
            for i in range(channel_count):
                trial[i] = x[i] + step[i]
            value = _evaluate_dual(
                terms, row_bounds, trial, data[sample], activation[sample], energy[sample],
                gradient, posterior[sample], weights, squared_norms,
            )  # fmt: skip
            if value > objective[sample] + _ARMIJO_COEFFICIENT * slope + _ROUNDING_TOLERANCE * (
                1 - objective[sample]
            ):
                _assign_scaled(step, 0.5 if slope else 0.0, step)
                slope /= 2
                continue
            objective[sample] = value
            _assign_scaled(x, 1.0, trial)
            gradient_norm = np.sqrt(_compute_dot(gradient, gradient))
            if gradient_norm <= gradient_tolerance:
                break
            # Inexact Newton: the CG tolerance tightens as the gradient norm decreases.
            tolerance = max(
                gradient_tolerance / 2,
                gradient_norm * min(0.1, gradient_norm * TOLERANCE / gradient_tolerance / 10),
            )
            if not _solve_newton_step(
                terms, weights, squared_norms, cholesky, gradient, tolerance, step
            ):
                cholesky = _factor_hessian(terms, weights, squared_norms)
                _solve_newton_step(
                    terms, weights, squared_norms, cholesky, gradient, tolerance, step
                )
            slope = _compute_dot(step, gradient)
        else:
            return False
    return True


@compiled_fastmath
def _evaluate_dual(
    terms: np.ndarray,
    row_bounds: np.ndarray,
    x: np.ndarray,
    data: np.ndarray,
    activation: np.ndarray,
    energy: np.ndarray,
    gradient: np.ndarray,
    posterior: np.ndarray,
    weights: np.ndarray,
    squared_norms: np.ndarray,
) -> float:
    """Return Φ at ``x``, and fill ``gradient``, ``posterior`` and the Hessian's terms."""
    channel_count, value = len(x), 0.0
    for i in range(channel_count):
        gradient[i] = x[i] - data[i]
        value += x[i] * (x[i] / 2 - data[i])
    for parcel in range(len(energy)):
        alpha, eta, term_index, quadratic_form = (
            activation[parcel],
            energy[parcel],
            row_bounds[-1] + parcel,
            0.0,
        )
        covariance_product = terms[term_index]
        for i in range(channel_count):
            covariance_product[i] = 0.0
        for r in range(row_bounds[parcel], row_bounds[parcel + 1]):
            loading = _compute_dot(terms[r], x)
            quadratic_form += loading**2
            _add_scaled(covariance_product, loading, terms[r])
        exponent = eta * quadratic_form / 2 if alpha > 0 else 0.0
        normaliser = alpha + (1 - alpha) * np.exp(-exponent)
        value += exponent + np.log(normaliser)
        posterior[parcel] = probability = alpha / normaliser
        _add_scaled(gradient, probability * eta, covariance_product)
        for r in range(row_bounds[parcel], row_bounds[parcel + 1]):
            weights[r] = probability * eta
        weights[term_index], squared_norms[term_index] = (
            probability * (1 - probability) * eta**2,
            _compute_dot(covariance_product, covariance_product),
        )
    return value


@compiled_fastmath
def _solve_newton_step(
    terms: np.ndarray,
    weights: np.ndarray,
    squared_norms: np.ndarray,
    cholesky: np.ndarray,
    gradient: np.ndarray,
    tolerance: float,
    step: np.ndarray,
) -> bool:
    """Fill ``step`` by preconditioned CG; return False if refactoring would be faster."""
    channel_count = len(step)
    residual, direction = np.empty(channel_count), np.zeros(channel_count)
    preconditioned, hessian_product = np.empty(channel_count), np.empty(channel_count)
    _assign_scaled(residual, -1.0, gradient)
    step[:] = 0
    previous_rho, min_term = 1.0, tolerance / np.sqrt(_compute_dot(gradient, gradient)) / 100
    for _ in range(5 + channel_count // 64):
        _assign_scaled(preconditioned, 1.0, residual)
        _solve_cholesky(cholesky, preconditioned)
        rho = _compute_dot(residual, preconditioned)
        for i in range(channel_count):
            hessian_product[i] = direction[i] = (
                preconditioned[i] + rho / previous_rho * direction[i]
            )
        for r in range(len(terms)):
            if weights[r] * squared_norms[r] > min_term:
                _add_scaled(
                    hessian_product, weights[r] * _compute_dot(terms[r], direction), terms[r]
                )
        step_length, previous_rho = rho / _compute_dot(direction, hessian_product), rho
        _add_scaled(step, step_length, direction)
        _add_scaled(residual, -step_length, hessian_product)
        if _compute_dot(residual, residual) <= tolerance**2:
            return True
    return False


@compiled_fastmath
def _factor_hessian(
    terms: np.ndarray, weights: np.ndarray, squared_norms: np.ndarray
) -> np.ndarray:
    scaled, term_count = np.empty(terms.shape), 0
    for r in range(len(terms)):
        _assign_scaled(scaled[term_count], np.sqrt(weights[r]), terms[r])
        term_count += weights[r] * squared_norms[r] > _MIN_PRECONDITIONER_TERM
    hessian = scaled[:term_count].T @ scaled[:term_count]
    for i in range(len(hessian)):
        # The second term keeps the matrix positive definite if rounding error exceeds the identity.
        hessian[i, i] += 1 + _ROUNDING_TOLERANCE * hessian[i, i]
    return np.ascontiguousarray(np.linalg.cholesky(hessian))


@compiled_fastmath
def _solve_cholesky(lower: np.ndarray, x: np.ndarray) -> None:
    """Overwrite ``x`` with (L Lᵀ)⁻¹ x. An empty ``lower`` represents the identity."""
    for i in range(len(lower)):
        x[i] = (x[i] - _compute_dot(lower[i, :i], x)) / lower[i, i]
    for i in range(len(lower) - 1, -1, -1):
        x[i] /= lower[i, i]
        _add_scaled(x, -x[i], lower[i, :i])
