import numpy as np
import pytest
import xarray as xr

import dotkit as dk


@pytest.fixture(params=["mem", "minimum_norm", "tikhonov"])
def reconstruct(request):
    return getattr(dk.inverse, request.param)


def test_reconstruction_simulated_patch_contains_peak(sheet, reconstruct):
    *inputs, truth = sheet
    image = reconstruct(*inputs).absorption.sel(wavelength=850, time=10)
    assert truth.sel(wavelength=850, time=10)[int(image.values.argmax())] > 0
    assert 0.3e-3 < image.max() < 2e-3


def test_reconstruction_permuted_inputs_are_aligned_and_unmodified(sheet, reconstruct):
    sensitivity, changes, cortex, _ = sheet
    originals = sensitivity.copy(), changes.copy()
    expected = reconstruct(sensitivity, changes[:, 2:], cortex).absorption
    shuffled = sensitivity[::-1, np.random.default_rng(0).permutation(25)].T
    actual = reconstruct(shuffled, changes[:, 2:].T, cortex).absorption
    np.testing.assert_allclose(actual, expected, atol=1e-5 * float(expected.max()))
    xr.testing.assert_identical(sensitivity, originals[0])
    xr.testing.assert_identical(changes, originals[1])


def test_reconstruction_extra_dimensions_are_preserved_and_saved(sheet, reconstruct, tmp_path):
    sensitivity, changes, cortex, _ = sheet
    conditions = xr.concat([changes, -changes], xr.DataArray(["up", "down"], dims="trial_type"))
    image = reconstruct(sensitivity[..., 40:], conditions, cortex, window=(0, 20))
    assert image.absorption.dims == ("trial_type", "wavelength", "vertex", "time")
    assert (image.time[0], image.time[-1], image.vertex[0]) == (0, 20, 40)
    np.testing.assert_array_equal(image.y, cortex.vertices[40:, 1])
    np.testing.assert_allclose(image.absorption[0], -image.absorption[1], atol=1e-9)
    dk.save(image, tmp_path / "image.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "image.nc"), image)


@pytest.mark.parametrize(
    ("corrupt_inputs", "message"),
    [
        (lambda s, d: (s[:, 1:], d), "channel S0D1, which the sensitivity lacks"),
        (lambda s, d: (s, d.assign_coords(wavelength=[690, 850])), "wavelength 690"),
        (lambda s, d: (s[0], d[1]), "wavelength 850"),
        (lambda s, d: (s, d[0].drop_vars("wavelength")), "select one wavelength"),
        (lambda s, d: (s, d.drop_vars("channel")), "must have a 'channel' coordinate"),
        (lambda s, d: (s, d[:, [0, 0, 1]]), "more than once"),
        (lambda s, d: (s, d.where(d.time != 3)), "NaN.*time 3"),
        (lambda s, d: (s, d.values), "must be an xarray.DataArray"),
        (lambda s, d: (s, d[..., ::-1]), "strictly increasing"),
        (lambda s, d: (s.assign_coords(vertex=s.vertex + 1), d), "not indices into this cortex"),
        (lambda s, d: (s * 0, d), "no light"),
    ],
)
def test_reconstruction_mismatched_inputs_raise(sheet, reconstruct, corrupt_inputs, message):
    with pytest.raises(dk.InputError, match=message):
        reconstruct(*corrupt_inputs(*sheet[:2]), sheet[2])


@pytest.mark.parametrize("reconstruct", [dk.inverse.mem, dk.inverse.minimum_norm])
def test_reconstruction_invalid_baseline_or_window_raises(sheet, reconstruct):
    sensitivity, changes, cortex, _ = sheet
    with pytest.raises(dk.InputError, match="too short for a noise estimate"):
        reconstruct(sensitivity, changes, cortex, baseline=(-0.5, 0))
    with pytest.raises(dk.InputError, match="S3D1 is constant"):
        reconstruct(sensitivity, changes.where(changes.channel != "S3D1", 1), cortex)
    with pytest.raises(dk.InputError, match="window must contain a sample"):
        reconstruct(sensitivity, changes, cortex, window=(100, 200))


@pytest.mark.parametrize("simulated_input", ["sensitivity", "data", "noise", None])
def test_reconstruction_inherits_provenance_from_all_inputs(sheet, reconstruct, simulated_input):
    sensitivity, changes, cortex, _ = sheet
    arrays = {
        "data": changes,
        "sensitivity": sensitivity,
        "noise": changes.sel(time=slice(None, 0)),
    }
    inputs = {
        name: array.assign_attrs(history=f"{name}()", simulated=name == simulated_input)
        for name, array in arrays.items()
    }
    image = reconstruct(cortex=cortex, window=(9, 11), **inputs)
    steps = [line.partition("(")[0] for line in image.history.splitlines()]
    assert steps == [*arrays, reconstruct.__name__]
    assert image.simulated == (simulated_input is not None)
