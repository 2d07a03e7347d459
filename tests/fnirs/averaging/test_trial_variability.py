import numpy as np
import pytest
import xarray as xr

import dotkit as dk


def test_trial_noise_has_the_standard_error_of_each_mean():
    kinds = np.array(["a"] * 2 + ["b"] * 8 + ["c"])
    values = np.random.default_rng(0).normal(0, 2, (11, 4000)) + 50 * (kinds == "b")[:, None]
    epochs = xr.DataArray(values, {"trial_type": ("epoch", kinds)}, ("epoch", "time"))
    std = dk.fnirs.trial_noise(epochs).std(["epoch", "time"])
    np.testing.assert_allclose(std, 2 / np.sqrt([2, 8, 1]), rtol=0.02)
    with pytest.raises(dk.InputError, match="repeated"):
        dk.fnirs.trial_noise(epochs[[0, 2]])
