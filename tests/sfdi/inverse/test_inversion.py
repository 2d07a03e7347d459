import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

import dotkit as dk
from dotkit import sfdi

models = pytest.mark.parametrize("model", ["monte_carlo", "diffusion"])
NOISE = [0.015, 0.027]


def draw_tissues(count):
    random = np.random.default_rng(0)
    return (np.exp(random.uniform(*np.log(ends), count)) for ends in ((2e-4, 0.5), (0.3, 5)))


def invert_closed_form(r0, r1, f):
    reflected = 0.0636 * 1.4 + 0.668 + 0.710 / 1.4 - 1.440 / 1.4**2
    k = (1 - reflected) / (2 * (1 + reflected))

    def solve_quadratic(a, b, c):
        return (np.sqrt(b * b - 4 * a * c) - b) / (2 * a)

    x0 = solve_quadratic(r0 + k, r0 * (1 + 3 * k), 3 * k * (r0 - 1))
    albedo = 1 - x0**2 / 3
    x1 = solve_quadratic(1, 1 + 3 * k, 3 * k * (1 - albedo / r1))
    total = 2 * np.pi * f / np.sqrt(x1**2 - x0**2)
    return (1 - albedo) * total, albedo * total


@pytest.mark.parametrize("count", [2_000, 150_000], ids=["fitted", "looked up"])
def test_invert_diffusion_matches_closed_form(count):
    low, ratio = np.random.default_rng(0).uniform([0.02, 0.01], [0.99, 0.995], (count, 2)).T
    rd = xr.DataArray([low, low * ratio], {"fx": [0, 0.1]}, ("fx", "pixel"))
    result = sfdi.invert(rd, model="diffusion")
    np.testing.assert_allclose(
        [result.mua, result.musp], invert_closed_form(*rd.values, 0.1), rtol=1e-4
    )


@models
@pytest.mark.parametrize("fx", [[0, 0.1], [0.1, 0.05], [0.2, 0, 0.05]], ids=str)
def test_invert_recovers_properties_and_reduced_bound(model, fx):
    mua, musp = draw_tissues(110_000)
    noise = np.linspace(0.01, 0.03, len(fx))
    result = sfdi.invert(sfdi.reflectance(mua, musp, fx, model=model), model=model, noise=noise)
    np.testing.assert_allclose([result.mua, result.musp], [mua, musp], rtol=1e-4)
    bound = sfdi.crb(mua, musp, fx, noise=noise, model=model, reduced=True)
    for name in ("mua_sd", "musp_sd"):
        np.testing.assert_allclose(result[name], bound[name], rtol=1e-3)
    np.testing.assert_allclose(result.correlation, bound.correlation, atol=1e-3)


def test_invert_many_frequencies_matches_least_squares():
    noise = sfdi.inferred_noise()
    rd = sfdi.add_noise(sfdi.reflectance(0.02, 1.1, noise.fx), noise, seed=3)
    result = sfdi.invert(rd, noise=noise)
    sd = (noise * sfdi.reflectance(result.mua, result.musp, noise.fx)).values
    best = least_squares(
        lambda p: (sfdi.reflectance(*np.exp(p), noise.fx).values - rd.values) / sd, [-4, 0]
    )
    np.testing.assert_allclose([result.mua, result.musp], np.exp(best.x), rtol=1e-4)


@models
@pytest.mark.parametrize("fx", [[0, 0.1], [0, 0.2], [0, 0.05, 0.1], sfdi.FREQUENCIES], ids=len)
@pytest.mark.parametrize("mua, musp", [(0.005, 0.73), (0.03, 1.3)])
def test_invert_noisy_samples_match_reduced_bound(model, fx, mua, musp):
    noise = sfdi.inferred_noise(fx)
    rd = sfdi.reflectance(np.full(10_000, mua), musp, fx, model=model)
    result = sfdi.invert(sfdi.add_noise(rd, noise), model=model, noise=noise)
    bound = sfdi.crb(mua, musp, fx, noise=noise, model=model, reduced=True)
    assert result.outside == 0
    for name, truth in (("mua", mua), ("musp", musp)):
        assert result[name].std() == pytest.approx(bound[f"{name}_sd"].item(), rel=0.03)
        assert result[name].mean() == pytest.approx(truth, rel=0.006)
        assert 0.93 < (abs(result[name] - truth) < 1.96 * result[f"{name}_sd"]).mean() < 0.97
    assert xr.corr(result.mua, result.musp) == pytest.approx(bound.correlation.item(), abs=0.03)


def test_invert_mismatched_model_is_biased():
    result = sfdi.invert(sfdi.reflectance(0.01, 1, [0, 0.1]), model="diffusion")
    assert result.mua / 0.01 - 1 == pytest.approx(-0.107, abs=0.006)
    assert result.musp - 1 == pytest.approx(-0.065, abs=0.004)


@pytest.mark.parametrize("copies", [1, 20_000])
def test_invert_flags_and_counts_pixels_outside_table(copies):
    pairs = [(0.6, 0.25), (1.02, 0.3), (0.3, 0.4), (0.6, 1e-3), (0.999, 0.3), (0, 0), (np.nan, 0.2)]
    rd = xr.DataArray(np.tile(pairs, (copies, 1)), {"fx": [0, 0.1]}, ("pixel", "fx"))
    result = sfdi.invert(rd, noise=NOISE)
    assert result.flag.values.tolist() == [0, 1, 1, 1, 1, 1, 2] * copies
    assert result.outside == 5 * copies
    for name in ("mua", "musp", "mua_sd", "musp_sd", "correlation"):
        assert (result[name].isnull() == (result.flag > 0)).all()


@given(st.permutations(["wavelength", "y", "x", "fx"]), st.sampled_from(["f4", "f8"]))
def test_invert_is_invariant_to_layout_and_label_order(dims, dtype):
    tissue = sfdi.example_tissue((5, 7))
    rd = sfdi.reflectance(tissue.mua, tissue.musp, [0, 0.1])
    noise = sfdi.inferred_noise([0, 0.05, 0.1]) * (rd.wavelength / 700)
    expected = sfdi.invert(rd, noise=noise)
    other = rd.transpose(*dims).astype(dtype).assign_coords(fx=rd.fx.astype(dtype))
    result = sfdi.invert(other.isel(fx=[1, 0]), noise=noise.isel(wavelength=[2, 0, 3, 1]))
    xr.testing.assert_allclose(result.transpose(*expected.mua.dims), expected, rtol=1e-4)


def test_invert_aligns_noise_series_by_label():
    rd = sfdi.reflectance(0.01, 1, [0, 0.1])
    labelled = sfdi.invert(rd, noise=pd.Series({0.1: 0.027, 0: 0.015}))
    xr.testing.assert_equal(labelled, sfdi.invert(rd, noise=NOISE))


def test_save_preserves_results_and_noise_source(tmp_path):
    tissue, noise = sfdi.example_tissue((4, 5)), sfdi.inferred_noise()
    properties = sfdi.invert(sfdi.reflectance(tissue.mua, tissue.musp, [0, 0.1]), noise=noise)
    results = [
        properties,
        sfdi.chromophores(properties),
        sfdi.crb(0.01, 1, [0, 0.1], noise=noise),
        sfdi.crb_map([0.01, 0.02], [1, 2], [0, 0.1], noise=noise),
        sfdi.rank_frequencies(0.01, 1, noise=noise),
        sfdi.rank_wavelengths(tissue.concentration, tissue.musp, noise=noise),
    ]
    for number, result in enumerate(results):
        assert "not measured" in result.noise_model
        assert all({"units", "long_name"} <= variable.attrs.keys() for variable in result.values())
        dk.save(result, tmp_path / f"{number}.nc")
        xr.testing.assert_identical(dk.load(tmp_path / f"{number}.nc"), result)


@pytest.mark.parametrize(
    "corrupt, noise, message",
    [
        (lambda rd: rd.isel(fx=[1]), None, "at least two frequencies"),
        (lambda rd: rd.isel(fx=1), None, "at least two frequencies"),
        (lambda rd: rd * 100, None, "percent"),
        (lambda rd: rd.drop_vars("fx"), None, "coordinate 'fx'"),
        (lambda rd: rd.assign_coords(fx=[0.1, 0.1]), None, "unique"),
        (lambda rd: rd.values, None, "DataArray"),
        (lambda rd: rd, [1.5, 2.7], "1.5% as 0.015"),
        (lambda rd: rd, [0.1, 0.1, 0.1], "3 values"),
        (
            lambda rd: rd,
            xr.DataArray(NOISE, {"fx": [0, 0.2]}),
            "fx 0.1, which the noise model lacks",
        ),
    ],
)
def test_invert_invalid_input_raises(corrupt, noise, message):
    with pytest.raises(dk.InputError, match=message):
        sfdi.invert(corrupt(sfdi.reflectance([0.01, 0.02], 1, [0, 0.1])), noise=noise)


def test_invert_flags_ambiguous_pixels():
    mua = xr.DataArray(np.geomspace(2e-4, 0.6, 60), dims="a")
    musp = xr.DataArray(np.geomspace(0.2, 6, 60), dims="b")
    result = dk.sfdi.invert(dk.sfdi.reflectance(mua, musp, [0.4, 0.5]))
    assert 0 < result.outside < 1000
    assert abs(result.mua / mua - 1).max() < 0.01
