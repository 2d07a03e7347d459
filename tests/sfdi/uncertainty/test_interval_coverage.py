"""Coverage of the intervals of fitted noise, chromophores and regions."""

import numpy as np
import pytest
import xarray as xr

import dotkit as dk
from dotkit import sfdi

FX, NOISE = [0, 0.1], [0.015, 0.027]
TISSUE = sfdi.cuff_occlusion([0]).isel(time=0, drop=True)


def build_flat_phantom(size, tissue=TISSUE, **extra_dims):
    mm = {dim: (dim, (np.arange(size) + 0.5) * 0.28, {"units": "mm"}) for dim in "yx"}
    rd = sfdi.reflectance(tissue.mua, tissue.musp, FX).astype("f4")
    return (
        rd.expand_dims({**extra_dims, "y": size, "x": size})
        .assign_coords(mm)
        .transpose(..., "y", "x")
    )


def compute_coverage(result, name, truth):
    return (abs(result[name] - truth) < 1.96 * result[f"{name}_sd"]).mean().item()


def compute_haemoglobin_coverages(properties):
    result, truth = sfdi.chromophores(properties), TISSUE.concentration
    return [
        *(
            compute_coverage(result.sel(chromo=c), "concentration", truth.loc[c])
            for c in ("HbO", "HbR")
        ),
        compute_coverage(result, "total", truth.sum()),
        compute_coverage(result, "saturation", truth.loc["HbO"] / truth.sum()),
    ]


def test_fit_noise_recovers_relative_sd():
    training = sfdi.phantoms().sel(phantom=[1, 3, 8])
    true = xr.DataArray(NOISE, {"fx": FX}) * (training.wavelength / 700)
    repeats = sfdi.add_noise(build_flat_phantom(40, training, repeat=5), true)
    fit = sfdi.fit_noise(repeats)
    assert abs(fit.relative_sd / true - 1).max() < 0.02
    assert abs(fit.repeat_sd / true - 1).max() < 0.04
    assert fit.normal.all() and abs(fit.quantiles.sel(probability=0.975) - 1.96).max() < 0.12
    listed = sfdi.fit_noise([repeats.sel(phantom=p) for p in (1, 3, 8)])
    xr.testing.assert_allclose(listed.relative_sd, fit.relative_sd)


def test_fit_noise_includes_fixed_noise_and_warns_if_skewed():
    frozen = sfdi.add_noise(build_flat_phantom(50), 0.03, seed=1).expand_dims(repeat=4)
    fit = sfdi.fit_noise(sfdi.add_noise(frozen, 0.04))
    np.testing.assert_allclose(fit.relative_sd, 0.05, rtol=0.04)
    np.testing.assert_allclose(fit.repeat_sd, 0.04, rtol=0.04)
    skewed = build_flat_phantom(50) * (
        1 + 0.02 * np.random.default_rng(0).exponential(size=(50, 50))
    )
    with pytest.warns(dk.DataWarning, match="far from Gaussian"):
        assert sfdi.fit_noise(skewed).skewness.mean() == pytest.approx(2, abs=0.3)


def test_chromophores_pixel_intervals_have_nominal_coverage():
    properties = sfdi.invert(sfdi.add_noise(build_flat_phantom(100), NOISE, blur=0.7), noise=NOISE)
    assert all(0.93 < fraction < 0.97 for fraction in compute_haemoglobin_coverages(properties))


@pytest.mark.parametrize("blur, diameter", [(0, 4), (1, 4), (2.5, 4), (1.5, 10)])
def test_region_mean_correlated_noise_has_nominal_coverage(blur, diameter):
    phantom = sfdi.add_noise(build_flat_phantom(120, repeat=4), NOISE, blur=blur, seed=1)
    noise = sfdi.fit_noise(phantom)
    trials = sfdi.add_noise(
        build_flat_phantom(int(diameter / 0.28) + 10, trial=1000), NOISE, blur=blur
    )
    region = sfdi.disc(trials, x=diameter / 2 + 1, y=diameter / 2 + 1, diameter=diameter)
    result = sfdi.region_mean(trials, region, noise=noise)
    coverages = [compute_coverage(result, name, TISSUE[name]) for name in ("mua", "musp")]
    assert all(
        0.93 < fraction < 0.97 for fraction in coverages + compute_haemoglobin_coverages(result)
    )

    indices = np.argwhere(region.values)
    squared = ((indices[:, None] - indices) ** 2).sum(axis=-1)
    exact = len(indices) ** 2 / np.exp(-squared / max(4 * blur**2, 1e-9)).sum()
    np.testing.assert_allclose(result.effective_pixels, exact, rtol=0.08)


def test_region_mean_flicker_limits_effective_pixels():
    flicker = xr.DataArray(np.random.default_rng(0).standard_normal(64), dims="repeat")
    phantom = sfdi.add_noise(build_flat_phantom(30, repeat=64), 0.02) * (
        1 + 0.01 * flicker / flicker.std()
    )
    result = sfdi.region_mean(
        phantom, sfdi.disc(phantom, x=4, y=4, diameter=7), noise=sfdi.fit_noise(phantom)
    )
    np.testing.assert_allclose(result.effective_pixels, 5, rtol=0.06)


def test_region_mean_original_variant_matches_paper():
    tissue = xr.Dataset({"mua": 0.01, "musp": 1.86}).expand_dims(wavelength=[659, 691, 731, 851])
    rd = sfdi.reflectance(tissue.mua, tissue.musp, FX, model="diffusion")
    rd = build_flat_phantom(30).copy(
        data=np.broadcast_to(rd.values[..., None, None], (4, 2, 30, 30))
    )
    region = sfdi.disc(rd, x=4.1, y=4.1, diameter=4)
    result = sfdi.region_mean(
        rd, region, noise=[0.015, 0.028], model="diffusion", variant="original"
    )
    np.testing.assert_allclose(result.pixels, 160, atol=4)
    np.testing.assert_allclose(result.effective_pixels, 4, atol=0.1)
    np.testing.assert_allclose(sfdi.chromophores(result).concentration_sd, [2.3, 0.69], rtol=0.03)


def test_region_mean_handles_masked_pixels_and_dask():
    rd = sfdi.add_noise(build_flat_phantom(40, time=[0.0, 1, 2]), NOISE)
    noise, region = sfdi.fit_noise(rd), sfdi.polygon(rd, x=[0, 2.8, 2.8, 0], y=[0, 0, 5.6, 5.6])
    rd[1, :, 0, :5] = rd[2] = np.nan
    result = sfdi.region_mean(rd, region, noise=noise)
    assert result.pixels.isel(wavelength=0).values.tolist() == [200, 150, 0]
    assert result.flag.isel(wavelength=0).values.tolist() == [0, 0, 2]
    xr.testing.assert_allclose(sfdi.region_mean(rd.chunk(time=1), region, noise=noise), result)
    with pytest.raises(dk.InputError, match="spatial correlation"):
        sfdi.region_mean(rd, region, noise=NOISE)
    with pytest.raises(dk.InputError, match="at least one pixel"):
        sfdi.region_mean(rd, sfdi.disc(rd, x=99, y=0, diameter=1), noise=noise)


def test_chromophores_custom_spectrum_needs_enough_wavelengths():
    nm = np.arange(600, 901)
    others = {"melanin": xr.DataArray(50 * (nm / 500) ** -3.5, {"wavelength": nm})}
    truth = xr.DataArray([30, 12, 4e-4], {"chromo": ["HbO", "HbR", "melanin"]})
    mua = dk.spectra.mix(truth, sfdi.WAVELENGTHS, others=others)
    properties = sfdi.invert(sfdi.reflectance(mua, 1.5, FX), noise=NOISE)
    result = sfdi.chromophores(properties, others=others)
    np.testing.assert_allclose(result.concentration, truth, rtol=1e-4)
    table = dk.spectra.extinction(sfdi.WAVELENGTHS, others=others).values / properties.mua_sd.values
    np.testing.assert_allclose(result.covariance, np.linalg.inv(table @ table.T), rtol=1e-4)
    with pytest.raises(dk.InputError, match="at least 3 wavelengths"):
        sfdi.chromophores(properties.isel(wavelength=[0, 3]), others=others)
    with pytest.raises(dk.InputError, match="at least 2 wavelengths"):
        sfdi.chromophores(properties.isel(wavelength=0))
