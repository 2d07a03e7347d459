import numpy as np
import pytest
import xarray as xr

import dotkit as dk
from tests.inverse.reference import reference_case


@pytest.fixture(scope="session", params=["superficial", "deep"])
def case(data, request):
    return reference_case(data, request.param)


@pytest.fixture(scope="session")
def sheet():
    """A flat cortex under 25 Gaussian channels, with one active patch at two wavelengths."""
    rng = np.random.default_rng(0)
    side = 24
    i, j = np.divmod(np.arange(side**2), side)
    vertices = np.c_[3.0 * i + 1.5 * j, 2.6 * j, 0 * i]
    corners = np.flatnonzero((i < side - 1) & (j < side - 1))
    faces = np.r_[
        np.c_[corners, corners + side, corners + 1],
        np.c_[corners + 1, corners + side, corners + side + 1],
    ]
    centres = vertices[(i % 5 == 1) & (j % 5 == 1)]
    matrix = 0.05 * np.exp(-((centres[:, None] - vertices) ** 2).sum(-1) / (2 * 9**2))
    labels = {
        "channel": [f"S{index}D1" for index in range(len(centres))],
        "vertex": np.arange(side**2),
    }
    wavelengths = {"wavelength": [760.0, 850.0]}
    sensitivity = xr.DataArray([matrix, 0.9 * matrix], wavelengths | labels)
    time = np.arange(-20, 20.5, 0.5)
    in_patch = np.linalg.norm(vertices - vertices[11 * side + 12], axis=1) < 9
    time_course = np.exp(-((time - 10) ** 2) / 18) * (time > 0)
    truth = xr.DataArray(
        np.multiply.outer([-4e-4, 1e-3], np.outer(in_patch, time_course)),
        wavelengths | {"vertex": labels["vertex"], "time": time},
    )
    noiseless = xr.dot(sensitivity, truth, dim="vertex")
    changes = noiseless + 2e-5 * rng.standard_normal(noiseless.shape)
    return sensitivity, changes, dk.geometry.Surface(vertices, faces), truth
