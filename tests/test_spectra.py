import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit import spectra

NM = [659.0, 691.0, 731.0, 851.0]
WATER = xr.DataArray([0.0043, 0.0026, 0.0003], {"wavelength": [860, 750, 650]})


def build_image(seed=0, shape=(5, 3)):
    values = np.random.default_rng(seed).uniform(0.005, 0.05, (shape[0], 4, shape[1]))
    return xr.DataArray(values, {"wavelength": NM}, ("y", "wavelength", "x"))


def test_extinction_matches_prahls_published_table():
    decadic = [[276, 518, 586, 974, 1058], [2051.96, 1405.24, 1548.52, 693.04, 691.32]]
    table = spectra.extinction([690, 750, 760, 830, 850])
    np.testing.assert_allclose(table, np.array(decadic) * np.log(10) / 10 * 1e-6)
    assert table.dims == ("chromo", "wavelength")
    assert list(table.chromo) == ["HbO", "HbR"]


def test_extinction_interpolates_table():
    np.testing.assert_allclose(spectra.extinction(659).values[:, 0], [7.428e-5, 7.537e-4], 2e-4)


def test_extinction_does_not_import_mne():
    import mne

    assert (Path(mne.__file__).parent / "data" / "extinction_coef.mat").is_file()
    script = "import sys, dotkit; dotkit.spectra.extinction(800); assert 'mne' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@given(st.permutations(["vertex", "chromo", "time"]), st.integers(2, 4))
def test_unmix_inverts_mix_in_any_layout(dims, count):
    truth = xr.DataArray(
        np.random.default_rng(0).normal(size=(3, 2, 4)),
        {"chromo": ["HbR", "HbO"], "x": ("vertex", [1.0, 2.0, 3.0])},
        ("vertex", "chromo", "time"),
    ).transpose(*dims)
    absorption = spectra.mix(truth, NM[-count:])
    by_label = xr.dot(spectra.extinction(NM[-count:]), truth.sortby("chromo"), dim="chromo")
    xr.testing.assert_allclose(absorption, by_label.transpose(*absorption.dims), atol=1e-15)
    actual = spectra.unmix(absorption)
    xr.testing.assert_allclose(actual, truth.sortby("chromo"))
    assert (actual.name, actual.units) == ("concentration", "µM")


def test_unmix_keeps_unit_of_custom_spectrum(tmp_path):
    truth = xr.DataArray([60.0, 25.0, 0.7], {"chromo": ["HbO", "HbR", "water"]})
    absorption = spectra.mix(truth, NM, others={"water": WATER})
    extra = absorption - spectra.mix(truth[:2], NM)
    assert extra.sel(wavelength=731) == pytest.approx(0.7 * (0.0003 + 0.81 * 0.0023))
    actual = spectra.unmix(absorption, others={"water": WATER})
    np.testing.assert_allclose(actual, truth)
    assert list(actual.unit) == ["µM", "µM", "1"]
    dk.save(actual, tmp_path / "found.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "found.nc"), actual)


@pytest.mark.parametrize("others", [None, {"water": WATER}])
def test_weighted_estimate_equals_the_matrix_formula_in_each_pixel(others):
    absorption, variance = build_image(0), build_image(1) ** 2 * 1e-3
    result = spectra.unmix_with_covariance(absorption, variance[:, ::-1], others=others)
    design = spectra.extinction(NM, others=others).values.T
    assert result.concentration.dims == ("y", "chromo", "x")
    for y, x in np.ndindex(5, 3):
        weights = np.diag(1 / variance.values[y, :, x])
        covariance = np.linalg.inv(design.T @ weights @ design)
        estimate = covariance @ design.T @ weights @ absorption.values[y, :, x]
        np.testing.assert_allclose(result.covariance[..., y, x], covariance, 1e-8)
        np.testing.assert_allclose(result.concentration[y, :, x], estimate, 1e-8)


def test_unmix_with_covariance_matches_empirical_covariance():
    sd = xr.DataArray([1e-4, 3e-4, 2e-4, 5e-4], {"wavelength": NM})
    noise = xr.DataArray(
        np.random.default_rng(0).normal(size=(20_000, 4)), dims=("n", "wavelength")
    )
    result = spectra.unmix_with_covariance(noise * sd, sd**2)
    np.testing.assert_allclose(np.cov(result.concentration.T), result.covariance[..., -1], 0.05)


def test_unmix_with_covariance_confines_nan_to_its_pixel():
    absorption, variance = build_image(0), build_image(1)
    absorption[0, 1, 0], variance[1, 2, 1] = np.nan, 0
    result = spectra.unmix_with_covariance(absorption, variance)
    for name in result:
        bad = result[name].isnull().any([d for d in result[name].dims if "chromo" in d])
        assert np.argwhere(bad.values).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spectra.extinction([0.76, 0.85]), "in nm"),
        (lambda: spectra.extinction(900, others={"water": WATER}), "water covers 650 to 860"),
        (lambda: spectra.unmix(build_image()[:, :1]), "at least 2 wavelengths"),
        (lambda: spectra.unmix(build_image()[:, [0, 0]]), "cannot be told apart"),
        (
            lambda: spectra.unmix(build_image().drop_vars("wavelength")),
            "must have a wavelength coordinate",
        ),
        (lambda: spectra.mix(xr.DataArray([1.0], {"chromo": ["fat"]}), NM), "fat"),
        (lambda: spectra.unmix_with_covariance(build_image(), build_image()[:, :3]), "851"),
        (lambda: spectra.unmix_with_covariance(build_image(), build_image()[:2]), "differ in size"),
    ],
)
def test_spectra_functions_reject_invalid_input(call, message):
    with pytest.raises(dk.InputError, match=message):
        call()
