import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import dotkit as dk


@given(st.integers(0, 100), st.floats(0.5, 6), st.integers(1, 9))
def test_smooth_random_voxel_mask_matches_scipy(seed, sd, thickness):
    rng, spacings = np.random.default_rng(seed), np.array([2.0, 3.0, 3.0])
    mask = rng.random((9, 8, thickness)) < 0.4
    indices = rng.permutation(np.argwhere(mask))
    volume = rng.standard_normal(mask.shape) * mask
    coords = zip("ijkxyz", [*(indices + 5).T, *(indices * spacings - 20).T], strict=True)
    image = xr.DataArray(
        volume[*indices.T], {name: ("voxel", values) for name, values in coords}, "voxel"
    )
    radius = np.ceil(2 * sd / spacings - 1e-6).astype(int)
    expected = ndimage.gaussian_filter(volume, sd / spacings, mode="constant", radius=radius)
    np.testing.assert_allclose(dk.inverse.smooth(image, sd=sd), expected[*indices.T], atol=1e-9)


def test_smooth_on_surface_has_requested_sd_and_preserves_constant(sheet):
    cortex = sheet[2]
    impulse = xr.DataArray(np.eye(576)[276], {"vertex": np.arange(576)})
    kernel = dk.inverse.smooth(impulse, sd=6, cortex=cortex).values
    variance = kernel @ (cortex.vertices - cortex.vertices[276]) ** 2 / kernel.sum()
    # Paths along edges are up to 15% longer than straight lines.
    np.testing.assert_allclose(np.sqrt(variance[:2]), 6, rtol=0.15)
    np.testing.assert_allclose(dk.inverse.smooth(impulse[100:] * 0 + 2, sd=6, cortex=cortex), 2)


def test_smooth_positional_or_out_of_range_sd_raises(sheet):
    *_, cortex, truth = sheet
    with pytest.raises(TypeError, match="positional"):
        dk.inverse.smooth(truth, 6)
    with pytest.raises(dk.InputError, match="sd must be from 0 to 20 mm, got 21"):
        dk.inverse.smooth(truth, sd=21, cortex=cortex)
