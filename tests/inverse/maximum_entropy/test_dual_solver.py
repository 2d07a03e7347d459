import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from dotkit.inverse.maximum_entropy.dual_solver import solve_dual


def make_random_dual(seed, energy_scale):
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((60, 12)) * 10.0 ** rng.uniform(-3, 0, (60, 1))
    data = rng.standard_normal((5, 12)) * 10.0 ** rng.uniform(-1, 2.5)
    return (
        factors,
        np.arange(0, 61, 6),
        data,
        rng.random((5, 10)),
        rng.random((5, 10)) * energy_scale,
    )


ENERGY_SCALES = st.sampled_from([1e-3, 1, 1e3, 1e5])


@given(st.integers(0, 2**16), ENERGY_SCALES)
def test_solve_dual_gradient_vanishes_at_solution(seed, energy_scale):
    factors, bounds, data, activation, energy = make_random_dual(seed, energy_scale)
    activation[:, :2] = 0, 1
    solution = solve_dual(factors, bounds, data, activation, energy)
    covariances = np.array([block.T @ block for block in np.split(factors, bounds[1:-1])])
    covariance_products = np.einsum("tk,kij,tj->tki", energy, covariances, solution.multipliers)
    probability = expit(
        np.matvec(covariance_products, solution.multipliers) / 2 + logit(activation)
    )
    gradient = solution.multipliers - data + np.vecmat(probability, covariance_products)
    assert (np.linalg.norm(gradient, axis=1) < 2e-6 * np.linalg.norm(data, axis=1)).all()
    np.testing.assert_allclose(solution.posterior, probability, atol=1e-4)


@given(st.integers(0, 2**16), ENERGY_SCALES)
def test_solve_dual_all_parcels_active_gives_gaussian_solution(seed, energy_scale):
    factors, bounds, data, activation, energy = make_random_dual(seed, energy_scale)
    solution = solve_dual(factors, bounds, data, np.ones_like(activation), energy)
    for actual, sample, variances in zip(solution.multipliers, data, energy, strict=True):
        covariance = np.eye(12) + factors.T * np.repeat(variances, 6) @ factors
        expected = np.linalg.solve(covariance, sample)
        np.testing.assert_allclose(actual, expected, atol=2e-6 * np.linalg.norm(sample))
