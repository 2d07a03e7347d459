import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit import sfdi

models = pytest.mark.parametrize("model", ["monte_carlo", "diffusion"])


def evaluate_rows(function, mua, musp, fx, **options):
    return np.array([function(*row, **options).item() for row in zip(mua, musp, fx, strict=True)])


def test_reflectance_diffusion_matches_worked_values():
    rd = sfdi.reflectance(
        [0.01, 0.005, 0.1], [1.0, 0.73, 0.9], [0, 0.05, 0.1, 0.2, 0.5], model="diffusion"
    )
    expected = [
        [0.614888, 0.412492, 0.250814, 0.117907, 0.031039],
        [0.663603, 0.346366, 0.184853, 0.077516, 0.018331],
        [0.265891, 0.232930, 0.174906, 0.095603, 0.027158],
    ]
    np.testing.assert_allclose(rd, expected, atol=6e-7)


def test_reflectance_matches_two_independent_simulations(data):
    table = pd.read_csv(data / "sfdi/rd_reference.csv")
    rows = table.mua, table.musp, table.fx
    tolerance = np.where(table.fx / table.musp <= 0.2, 0.01, 0.04)
    for other in (table.rd_vts, table.rd_unbinned):
        assert (abs(evaluate_rows(sfdi.reflectance, *rows) / other - 1) < tolerance).all()
    diffusion = evaluate_rows(sfdi.reflectance, *rows, model="diffusion")
    np.testing.assert_allclose(diffusion, table.rd_diffusion, atol=6e-6)


def test_sampling_depth_matches_hayakawa(data):
    table = pd.read_csv(data / "sfdi/depth/sampling_depth.csv")
    table = table.query("musp_over_mua >= 3 and fx_times_lstar <= 0.3").iloc[::5]
    mua = 1 / (1 + table.musp_over_mua)
    for percent in (25, 50, 75, 90):
        actual = evaluate_rows(
            sfdi.sampling_depth, mua, 1 - mua, table.fx_times_lstar, percent=percent
        )
        np.testing.assert_allclose(actual, table[f"d{percent}"], rtol=0.04, atol=0.01)


def test_sampling_depth_median_matches_published_values():
    depth = sfdi.sampling_depth(0.01, 1, [0, 0.1, 0.2])
    np.testing.assert_allclose(depth, [1.80, 0.83, 0.49], rtol=0.02)


def test_forward_model_default_table_matches_new_run(tmp_path, monkeypatch):
    monkeypatch.setenv("DOTKIT_CACHE", str(tmp_path))
    fresh = sfdi.forward_model(photons=500_000, seed=7)
    tissue = [0.001, 0.01, 0.1, 1], 1
    for fx, tolerance in (([0, 0.05, 0.1, 0.2], 0.012), ([0.3, 0.5], 0.03)):
        for function in (sfdi.reflectance, sfdi.sampling_depth):
            actual = function(*tissue, fx, model=fresh)
            np.testing.assert_allclose(actual, function(*tissue, fx), rtol=tolerance)
    assert list(tmp_path.glob("sfdi-white-*.npz"))


def test_reflectance_isotropic_matches_chandrasekhar():
    # A matched half-space at normal incidence reflects 1 - H(1) √(1 - a).
    model = sfdi.forward_model(n=1, g=0, photons=400_000)
    for albedo, h in ((0.5, 1.25126), (0.9, 1.85010), (0.99, 2.47279)):
        rd = sfdi.reflectance(1 - albedo, albedo, 0, model=model)
        assert rd.item() == pytest.approx(1 - h * np.sqrt(1 - albedo), abs=0.003)


def test_reflectance_higher_anisotropy_lowers_high_frequencies():
    other = sfdi.forward_model(g=0.9, photons=300_000)
    change = sfdi.reflectance(0.01, 1, [0.1, 0.5], model=other) / sfdi.reflectance(
        0.01, 1, [0.1, 0.5]
    )
    assert 0.965 < change[0] < 1 and 0.85 < change[1] < 0.94


@models
@given(st.floats(1e-4, 0.5), st.floats(0.3, 4), st.floats(0.01, 0.5), st.floats(0.2, 5))
def test_derivatives_match_scaling_and_finite_differences(model, mua, musp, fx, scale):
    def compute_log_rd(a, b, f=fx):
        return np.log(sfdi.reflectance(a, b, [0, f], model=model).values)

    np.testing.assert_allclose(
        compute_log_rd(mua * scale, musp * scale, fx * scale), compute_log_rd(mua, musp)
    )
    slopes, h = sfdi.derivatives(mua, musp, [0, fx], model=model), np.exp(1e-5)
    by_mua = (compute_log_rd(mua * h, musp) - compute_log_rd(mua / h, musp)) / 2e-5
    by_musp = (compute_log_rd(mua, musp * h) - compute_log_rd(mua, musp / h)) / 2e-5
    np.testing.assert_allclose([slopes.by_mua, slopes.by_musp], [by_mua, by_musp], atol=1e-7)
    assert slopes.by_mua[0] + slopes.by_musp[0] == pytest.approx(0, abs=1e-14)


def test_derivatives_at_high_frequency_are_smooth():
    slopes = sfdi.derivatives(0.005, 0.73, np.linspace(0.02, 0.5, 97))
    assert (np.diff(slopes.by_mua) > 0).all()
    assert np.count_nonzero(np.diff(np.sign(np.diff(slopes.by_musp)))) == 1


def test_reflectance_outside_table_is_nan_and_invalid_input_raises():
    with pytest.warns(dk.DataWarning, match="1 points are NaN"):
        assert sfdi.reflectance(0.01, 1, [0, 5]).isnull().values.tolist() == [False, True]
    with pytest.raises(dk.InputError, match="negative"):
        sfdi.reflectance(-0.01, 1, 0)
    with pytest.raises(dk.InputError, match="labels"):
        sfdi.reflectance(xr.DataArray([0.1], {"x": [0]}), xr.DataArray([1], {"x": [1]}), 0)
    with pytest.raises(dk.InputError, match="refractive index"):
        sfdi.reflectance(0.1, 1, 0, n=14)


def test_invert_default_model_imports_no_slow_module():
    code = (
        "import sys, dotkit.sfdi as s; t = s.cuff_occlusion();"
        "s.chromophores(s.invert(s.reflectance(t.mua, t.musp, [0, .1]), noise=.02));"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mne", "vtk", "vtkmodules", "panel", "dotkit.sfdi.forward.white_monte_carlo"} & set(
        loaded
    )
