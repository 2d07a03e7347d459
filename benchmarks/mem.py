"""MEM's dual by Newton's method, against SciPy's L-BFGS at the same tolerance."""

import numpy as np

from benchmarks.harness import Benchmark, Run, get_data_directory


def _build_reference_dual():
    from dotkit.inverse.inverse_problem import InverseProblem
    from dotkit.inverse.maximum_entropy.cmem import build_dual_problem, build_mesh
    from dotkit.inverse.maximum_entropy.settings import VARIANTS
    from tests.inverse.reference import reference_case

    case = reference_case(get_data_directory(), "superficial")
    problem, settings = InverseProblem(*case.inputs, **case.intervals), VARIANTS["original"]
    mesh = build_mesh(problem.field_of_view, settings.smoothness, in_mm=False)
    return build_dual_problem(problem, mesh, settings, 0)


def prepare_newton() -> Run:
    from dotkit.inverse.maximum_entropy.dual_solver import solve_dual

    dual = _build_reference_dual()
    inputs = (dual.prior.factors, dual.prior.bounds, dual.data, dual.activation, dual.energy)
    solve_dual(*inputs)
    return lambda: solve_dual(*inputs).multipliers


def prepare_lbfgs() -> Run:
    """Set up L-BFGS with whitened data, an analytic gradient, one BLAS thread and warm starts."""
    from scipy.optimize import minimize
    from scipy.special import expit

    from dotkit.core.parallel import limit_blas_threads
    from dotkit.inverse.maximum_entropy.dual_solver import TOLERANCE

    dual = _build_reference_dual()
    covariances = np.vstack(
        [t.T @ t for t in np.split(dual.prior.factors, dual.prior.bounds[1:-1])]
    )
    with np.errstate(divide="ignore"):
        log_prior_active, log_prior_inactive = np.log(dual.activation), np.log1p(-dual.activation)

    def evaluate_dual(x, t):
        covariance_products = (covariances @ x).reshape(-1, len(x))
        log_active = log_prior_active[t] + dual.energy[t] * (covariance_products @ x) / 2
        value = x @ (x / 2 - dual.data[t]) + np.logaddexp(log_active, log_prior_inactive[t]).sum()
        return value, x - dual.data[t] + (
            expit(log_active - log_prior_inactive[t]) * dual.energy[t]
        ) @ covariance_products

    def solve_samples():
        solutions = [dual.data[0]]
        with limit_blas_threads():
            for t, data in enumerate(dual.data):
                # SciPy bounds the largest gradient component; apply the same bound to the RMS.
                options = {"gtol": TOLERANCE * np.sqrt(np.mean(data**2)), "ftol": 0}
                fit = minimize(
                    evaluate_dual, solutions[-1], (t,), "L-BFGS-B", jac=True, options=options
                )
                solutions.append(fit.x)
        return np.array(solutions[1:])

    return solve_samples


def _compute_difference(actual, reference):
    return {"relative_difference": np.linalg.norm(actual - reference) / np.linalg.norm(reference)}


BENCHMARKS = [
    Benchmark("mem-42", "SciPy L-BFGS-B", prepare_newton, prepare_lbfgs, _compute_difference)
]
