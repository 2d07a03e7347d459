import numpy as np
import pytest

import dotkit as dk


def test_minimum_norm_original_variant_matches_dense_equations(sheet):
    sensitivity, changes, cortex, _ = sheet
    image = dk.inverse.minimum_norm(sensitivity[1], changes[1], cortex, variant="original")
    noise = changes[1].sel(time=slice(None, 0)).std("time", ddof=1).values
    a, y = sensitivity[1].values / noise.mean(), changes[1].values / noise.mean()
    c = np.diag((noise / noise.mean()) ** 2)
    d = np.diag(a.T @ np.linalg.solve(c, a))
    grid = np.r_[np.arange(0.1, 1.05, 0.1), np.arange(1, 97, 5), np.arange(100, 1001, 100)]
    images = [
        (a * d**-0.5).T @ np.linalg.solve(a * d**-0.5 @ a.T + rho * c, y)
        for rho in grid * (a**2).sum() / (d**0.5).sum()
    ]
    misfit = np.array([np.linalg.norm(y - a @ x, 2) for x in images])
    size = np.array([np.linalg.norm(x * d[:, None] ** 0.25, 2) for x in images])
    expected = images[np.argmin(misfit / misfit.max() + size / size.max())]
    np.testing.assert_allclose(image.absorption, expected, atol=1e-8 * expected.max())
    np.testing.assert_allclose(image.misfit, misfit / misfit.max(), rtol=1e-6)
    np.testing.assert_allclose(image["size"], size / size.max(), rtol=1e-6)


def test_minimum_norm_more_regularisation_reduces_image_norm(sheet):
    norms = [
        np.linalg.norm(dk.inverse.minimum_norm(*sheet[:3], regularisation=fraction).absorption)
        for fraction in (1e-4, 1e-2, 1)
    ]
    assert norms == sorted(norms, reverse=True)
    with pytest.raises(dk.InputError, match="regularisation must be positive"):
        dk.inverse.minimum_norm(*sheet[:3], regularisation=0)
