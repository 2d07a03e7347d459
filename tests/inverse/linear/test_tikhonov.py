import numpy as np
import pytest
import xarray as xr

import dotkit as dk
from tests.inverse.neurodot_reference import prepare_neurodot, simulate_voxel_problem


@pytest.fixture(scope="module")
def voxels():
    """More voxels than one column block, some with zero sensitivity in most channels."""
    sensitivity, data = simulate_voxel_problem(240, (24, 20, 10), 12)
    return sensitivity.where((sensitivity > 1e-2) | (sensitivity.i < 20), 0), data


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("dtype", "lambda1", "tolerance"), [("f8", 0.01, 1e-9), ("f4", 0.01, 2e-4), ("f4", 1e-3, 1e-8)]
)
def test_tikhonov_on_voxels_matches_float64_svd(voxels, dtype, lambda1, tolerance):
    sensitivity, data = voxels
    a = sensitivity.values.astype(float)
    scale = np.sqrt((a**2).sum(0) + 0.1 * (a**2).sum(0).max())
    u, s, vt = np.linalg.svd(a / scale, full_matrices=False)
    expected = (vt.T * s / (s**2 + (lambda1 * s[0]) ** 2)) @ u.T @ data.values / scale[:, None]
    image = dk.inverse.tikhonov(sensitivity.astype(dtype), data, lambda1=lambda1).absorption
    assert image.dims == ("voxel", "time")
    assert compute_relative_error(image, expected) < tolerance


def test_tikhonov_on_vertices_solves_normal_equations(sheet):
    sensitivity, changes, cortex, _ = sheet
    image = dk.inverse.tikhonov(sensitivity, changes, cortex).absorption.sel(wavelength=850)
    a = sensitivity[1].values
    penalty = (a**2).sum(0) + 0.1 * (a**2).sum(0).max()
    rho = 0.01**2 * np.linalg.norm(a / np.sqrt(penalty), 2) ** 2
    expected = np.linalg.solve(a.T @ a + rho * np.diag(penalty), a.T @ changes[1].values)
    np.testing.assert_allclose(image, expected, atol=1e-8 * expected.max())


@pytest.mark.parametrize("smoothing", [0, 3])
def test_tikhonov_at_equal_regularisation_matches_neurodot(voxels, smoothing):
    image = dk.inverse.tikhonov(*voxels, smoothing=smoothing).absorption
    assert compute_relative_error(image, prepare_neurodot(*voxels, smoothing)()) < 5e-4


def test_tikhonov_operator_permuted_data_are_aligned_by_label(sheet):
    sensitivity, changes, cortex, _ = sheet
    operator = dk.inverse.TikhonovOperator(sensitivity, cortex, smoothing=4)
    expected = dk.inverse.smooth(
        dk.inverse.tikhonov(sensitivity, changes, cortex).absorption, sd=4, cortex=cortex
    )
    actual = operator.apply(changes[::-1, np.random.default_rng(0).permutation(25)].T).absorption
    xr.testing.assert_allclose(actual[::-1], expected, atol=1e-12)
    xr.testing.assert_allclose(operator.apply(changes[1]).absorption, expected[1], atol=1e-12)
    with pytest.raises(dk.InputError, match="lack channel S0D1"):
        operator.apply(changes[:, 1:])


def test_tikhonov_invalid_input_raises(voxels, sheet):
    sensitivity, data = voxels
    with pytest.raises(dk.InputError, match="indices i, j, k"):
        dk.inverse.tikhonov(sensitivity.drop_vars("i"), data, smoothing=3)
    with pytest.raises(dk.InputError, match="smoothing must be from 0 to 20 mm"):
        dk.inverse.tikhonov(sensitivity, data, smoothing=-1)
    with pytest.raises(dk.InputError, match="sensitivity must be finite"):
        dk.inverse.tikhonov(sensitivity.where(sensitivity.i != 3), data)
    with pytest.raises(dk.InputError, match="cortex must be a Surface"):
        dk.inverse.tikhonov(*sheet[:2])


def test_tikhonov_with_noise_matches_generalised_least_squares(sheet):
    sensitivity, changes, cortex, _ = sheet
    rng = np.random.default_rng(0)
    noise = changes.copy(data=rng.standard_normal((25, 25)) @ rng.standard_normal(changes.shape))
    image = dk.inverse.tikhonov(sensitivity, changes, cortex, noise=noise[::-1, ::-1], lambda1=0.5)
    a, covariance = sensitivity[0].values, np.cov(noise[0], bias=True)
    weighted = a.T @ np.linalg.inv(covariance + 0.01 * np.diag(np.diag(covariance)))
    normal = weighted @ a
    penalty = np.diag(normal) + 0.1 * np.diag(normal).max()
    rho = 0.25 * np.linalg.eigvalsh(normal / np.sqrt(np.outer(penalty, penalty)))[-1]
    expected = np.linalg.solve(normal + rho * np.diag(penalty), weighted @ changes[0].values)
    assert compute_relative_error(image.absorption[0], expected) < 1e-9
