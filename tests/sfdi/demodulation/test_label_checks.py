"""Frames against their labels: file names, fringes, and the mark of simulated data."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

import dotkit as dk
from dotkit import sfdi

FX = [0, 0.05, 0.1, 0.15, 0.2]


@pytest.fixture(scope="module")
def tissue():
    return sfdi.example_tissue((96, 128), 0.5)


@pytest.fixture(scope="module")
def frames(tissue):
    optics = tissue.isel(wavelength=0, drop=True)
    return sfdi.simulate_frames(sfdi.reflectance(optics.mua, optics.musp, FX), phases=4)


def write_numbered(directory, names):
    for index, name in enumerate(names):
        Image.fromarray(np.full((4, 4), index, "u2")).save(directory / f"{name}.tif")


@pytest.mark.parametrize(
    "names",
    [
        [f"fx{fx}_p{phase}" for fx in FX for phase in range(3)],
        [f"{fx}_{phase}".replace(".", ",") for fx in FX for phase in (0, 120, 240)],
        [f"scan1.{index}" for index in range(1, 16)],
        [f"image.{index:03d}" for index in range(15)],
    ],
)
def test_read_sorts_numbers_by_value(tmp_path, names):
    write_numbered(tmp_path, names)
    actual = sfdi.read(tmp_path, fx=FX, phases=[0, 120, 240])
    assert_array_equal(actual[..., 0, 0].values.ravel(), np.arange(15))


def test_read_with_names_that_contradict_the_labels_raises(tmp_path):
    write_numbered(tmp_path, [f"p{phase}_{nm}nm" for phase in range(3) for nm in (659, 851)])
    labels, order = {"wavelengths": [659, 851], "phases": [0, 120, 240]}, ["phase", "wavelength"]
    with pytest.raises(dk.InputError, match="wavelength must be 851, as in the file name"):
        sfdi.read(tmp_path, **labels)
    assert_array_equal(sfdi.read(tmp_path, **labels, order=order)[1, :, 0, 0], [1, 3, 5])


@given(st.permutations(range(5)), st.booleans())
def test_demodulate_accepts_only_the_true_frequency_order(frames, order, has_pixel_size):
    relabelled = frames.isel(fx=list(order)).assign_coords(fx=FX)
    relabelled = relabelled if has_pixel_size else relabelled.drop_vars(["x", "y"])
    if list(order) == sorted(order):
        assert np.isfinite(sfdi.demodulate(relabelled, dark=64)).all()
    else:
        with pytest.raises(dk.InputError, match="have fringes of"):
            sfdi.demodulate(relabelled, dark=64)


def test_demodulate_with_wrong_phases_axes_or_units_raises(frames):
    swapped_axes = frames.values.transpose(1, 0, 2, 3).reshape(frames.shape)
    for wrong, message in [
        (frames.copy(data=frames.values[:, [0, 2, 1, 3]]), "must be one pattern shifted"),
        (frames.copy(data=swapped_axes), "must be one pattern shifted"),
        (frames.assign_coords(fx=2 * np.pi * frames.fx), "cycles per mm"),
    ]:
        with pytest.raises(dk.InputError, match=message):
            sfdi.demodulate(wrong, dark=64)


@given(st.floats(0, np.pi), st.floats(0, 12), st.floats(1, 2.2), st.sampled_from([3, 4, 5]))
def test_demodulate_accepts_oblique_curved_and_distorted_fringes(
    frames, angle, height, gamma, count
):
    y, x = frames.y - frames.y.mean(), frames.x - frames.x.mean()
    phase = xr.DataArray(phases := np.arange(count) * 360 / count, {"phase": phases})
    dome = height * np.exp(-(x**2 + y**2) / 20**2)
    distance = x * np.cos(angle) + y * np.sin(angle) + np.tan(np.radians(15)) * dome
    pattern = (0.5 + 0.45 * np.cos(2 * np.pi * frames.fx * distance + np.radians(phase))) ** gamma
    amplitude = sfdi.demodulate(pattern * frames[0, 0].reset_coords(drop=True), dark=0)
    assert list(amplitude.fx) == FX and np.isfinite(amplitude).all()


def test_demodulate_detects_clipping_below_full_scale(frames):
    ceiling = int(np.percentile(frames[2], 97))
    clipped = frames[2:3].clip(max=ceiling).drop_attrs(deep=False)
    assert_array_equal(sfdi.demodulate(clipped).isnull(), (clipped == ceiling).any("phase"))
    assert sfdi.demodulate(frames[2:3].drop_attrs(deep=False)).notnull().all()


def test_results_of_simulated_tissue_inherit_flag(tissue):
    small, fx = tissue.isel(y=slice(40), x=slice(40)), [0, 0.1]
    optics, few = (small.mua, small.musp, fx), small.isel(y=0, x=slice(2))
    noisy = sfdi.add_noise(reflectance := sfdi.reflectance(*optics), 0.01)
    correlation, region = sfdi.noise_correlation(noisy), sfdi.disc(noisy, x=9, y=9, diameter=6)
    results = [
        *(reflectance, sfdi.derivatives(*optics), sfdi.sampling_depth(*optics), correlation),
        *(sfdi.crb(*optics, noise=0.01), sfdi.chromophores(sfdi.invert(reflectance))),
        sfdi.rank_frequencies(few.mua, few.musp, noise=0.01),
        sfdi.rank_wavelengths(few.concentration, few.musp[:, 0], noise=0.01),
        sfdi.region_mean(noisy, region, noise=0.01, correlation=correlation),
        sfdi.region_mean(noisy, region, noise=0.01, variant="original"),
    ]
    assert all(result.attrs["simulated"] for result in results)
    assert "simulated" not in sfdi.crb(0.01, 1, fx, noise=0.01).attrs
