"""Demodulation and calibration, on simulated and on real images."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit import sfdi

FX = [0, 0.1]


def build_fringes(phases=(0, 120, 240), fx=(0.1,), level=900.0, amplitude=300.0):
    x, phase = xr.DataArray(np.arange(12), dims="x"), xr.DataArray(list(phases), dims="phase")
    frames = level + amplitude * np.cos(0.7 * x + np.radians(phase))
    return frames.expand_dims(fx=list(fx), y=6).assign_coords(phase=phase).copy()


@pytest.fixture(scope="module")
def measured():
    tissue = sfdi.example_tissue((120, 160))
    frames = sfdi.simulate_frames(sfdi.reflectance(tissue.mua, tissue.musp, FX))
    phantom = sfdi.reflectance(xr.full_like(tissue.mua, 0.012), 0.98, FX)
    reference = sfdi.demodulate(sfdi.simulate_frames(phantom, seed=1), dark=64, binning=2)
    return tissue, frames, reference


@given(st.integers(3, 8), st.floats(-180, 180), st.randoms())
def test_demodulate_accepts_any_phase_count_and_order(count, start, random):
    phases = random.sample(list(start + np.arange(count) * 360 / count), count)
    amplitude = sfdi.demodulate(build_fringes(phases), dark=100, add_planar=True)
    np.testing.assert_allclose(amplitude.sel(fx=0), 800, rtol=1e-5)
    np.testing.assert_allclose(amplitude.sel(fx=0.1), 300, rtol=1e-5)


def test_demodulate_three_phases_matches_closed_form():
    frames = build_fringes().isel(y=[0] * 4000)
    frames += 5 * np.random.default_rng(0).standard_normal(frames.shape)
    a, b, c = frames.isel(fx=0).transpose("phase", "y", "x").values
    planar, fringe = sfdi.demodulate(frames, dark=0, add_planar=True).values
    expected = np.sqrt(2) / 3 * np.sqrt((a - b) ** 2 + (b - c) ** 2 + (c - a) ** 2)
    np.testing.assert_allclose(fringe, expected, rtol=1e-5)
    np.testing.assert_allclose([planar.std(), fringe.std()], 5 * np.sqrt([1 / 3, 2 / 3]), rtol=0.01)


def test_demodulate_detects_uniform_and_modulated_planar_frames():
    uniform = build_fringes(fx=[0], amplitude=0)
    modulated = uniform + 400 * np.cos(np.radians(uniform.phase))
    np.testing.assert_allclose(sfdi.demodulate(modulated), 400, rtol=1e-5)
    np.testing.assert_allclose(sfdi.demodulate(uniform, dark=np.full((6, 12), 50)), 850, rtol=1e-5)
    with pytest.raises(dk.InputError, match="dark must be specified"):
        sfdi.demodulate(uniform)


def test_demodulate_corrects_per_phase_exposure():
    exposure = xr.DataArray([1, 2, 0.5], dims="phase")
    frames = (build_fringes() * exposure + 70).assign_coords(exposure=exposure)
    np.testing.assert_allclose(sfdi.demodulate(frames, dark=70), 300, rtol=1e-5)


@pytest.mark.parametrize("top, dtype", [(255, "u1"), (4095, "u2"), (65520, "u2"), (1023, "f8")])
def test_demodulate_saturated_pixel_masks_bin(top, dtype):
    frames = build_fringes(level=120, amplitude=60).round().astype(dtype)
    frames[{"y": 3, "x": 5, "phase": 1}] = top
    masked = sfdi.demodulate(frames, binning=2).isnull().values[0]
    assert np.argwhere(masked).tolist() == [[1, 2]]
    assert sfdi.demodulate(frames, saturation=150).isnull().all()


@pytest.mark.parametrize(
    "frames",
    [
        build_fringes([0, 120]),
        build_fringes([0, 90, 180]),
        build_fringes().where(build_fringes().phase != 120),
    ],
    ids=["two", "three of four", "NaN"],
)
def test_demodulate_missing_phase_raises(frames):
    with pytest.raises(dk.InputError, match=r"phase.*missing"):
        sfdi.demodulate(frames)


def test_chromophores_from_frames_match_ground_truth(measured):
    tissue, frames, reference = measured
    amplitude = sfdi.demodulate(frames, dark=64, binning=2)
    rd = sfdi.calibrate(amplitude, reference.isel(fx=[1, 0]), mua=[0.012] * 4, musp=0.98)
    result = sfdi.chromophores(sfdi.invert(rd, noise=[0.007, 0.02]))
    error = result.concentration / tissue.concentration.coarsen(y=2, x=2).mean().values - 1
    assert abs(error.mean(["y", "x"])).max() < 0.005 and error.std() < 0.07
    assert result.simulated
    with pytest.raises(dk.InputError, match="same model"):
        sfdi.invert(rd, model="diffusion")


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (
            lambda reference: reference.isel(x=slice(40)),
            "60 × 80 pixels of the sample, got 60 × 40",
        ),
        (
            lambda reference: reference.assign_coords(fx=[0, 0.2]),
            "fx 0.1, which the reference lacks",
        ),
        (lambda reference: reference.isel(wavelength=[0]), "wavelength 691"),
        (lambda reference: reference.isel(wavelength=0, drop=True), "several wavelengths"),
        (lambda reference: reference.assign_attrs(units="counts/exposure"), "exposures for both"),
    ],
)
def test_calibrate_mismatched_reference_raises(measured, corrupt, message):
    with pytest.raises(dk.InputError, match=message):
        sfdi.calibrate(measured[2], corrupt(measured[2]), mua=0.01, musp=1)


def test_chromophores_lazy_series_equals_eager(measured, tmp_path):
    _, frames, reference = measured
    np.save(tmp_path / "series.npy", [frames.values, frames.values[..., ::-1, :], frames.values])

    def process_series(lazy):
        labels = {"wavelengths": frames.wavelength, "fx": FX, "phases": frames.phase}
        series = sfdi.read(tmp_path / "series.npy", times=[0, 1, 2], lazy=lazy, **labels)
        amplitude = sfdi.demodulate(series, dark=64, binning=2)
        rd = sfdi.calibrate(amplitude, reference, mua=0.012, musp=0.98)
        properties = sfdi.invert(rd, noise=0.02)
        return properties, sfdi.chromophores(properties)

    for number, (lazy, eager) in enumerate(
        zip(process_series(True), process_series(False), strict=True)
    ):
        assert lazy.chunksizes["time"] == (1, 1, 1)
        dk.save(lazy, tmp_path / f"{number}.nc")
        xr.testing.assert_identical(dk.load(tmp_path / f"{number}.nc"), eager)


@pytest.mark.parametrize("angle", [0, 0.5, np.pi / 2, 2.2])
def test_demodulate_snapshot_recovers_amplitude_at_any_angle(angle):
    y, x = np.mgrid[:150, :200]
    level = 1000 + x
    image = level + 300 * np.cos(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / 13.3 + 1)
    image[70:74, 90:94] = np.nan
    planar, fringe = sfdi.demodulate_snapshot(xr.DataArray(image, dims=("y", "x")), 0.2, dark=0)
    assert planar.isnull().sum() == 16
    assert abs(fringe / 300 - 1).max() < 0.025 and abs(planar / level - 1).max() < 0.015
    assert abs(fringe[30:50, 30:-30] / 300 - 1).max() < 0.002


def test_demodulate_snapshot_without_fringes_raises():
    image = xr.DataArray(np.random.default_rng(0).normal(100, 3, (80, 80)), dims=("y", "x"))
    with pytest.raises(dk.InputError, match="no fringes"):
        sfdi.demodulate_snapshot(image, 0.2, dark=0)


def compute_ganpop_errors(data, reference="ph6.png"):
    """Relative errors of the centres' mean mua and musp, against the authors' own maps."""
    published = pd.read_csv(data / "sfdi/ganpop/phantom_centres.csv", index_col="file")

    def read_amplitude(name):
        frame = sfdi.read(data / "sfdi/ganpop" / name, colour="red", pixel_size=0.283)
        amplitudes = sfdi.demodulate_snapshot(frame.isel(x=slice(256)), 0.2, dark=0)
        return amplitudes.isel(y=slice(88, 168), x=slice(78, 178))

    phantom, errors = read_amplitude(reference), {}
    for name in published.index.drop(reference):
        rd = sfdi.calibrate(
            read_amplitude(name), phantom, **published.loc[reference, ["mua", "musp"]]
        )
        result = sfdi.invert(rd)
        assert not result.flag.any()
        errors[name] = {
            k: result[k].mean().item() / published[k][name] - 1 for k in ("mua", "musp")
        }
    return pd.DataFrame(errors).T


def test_invert_real_phantoms_matches_ganpop(data):
    errors = compute_ganpop_errors(data)
    print(errors.round(3), abs(errors).agg(["mean", "max"]))
    assert len(errors) == 11
    assert (abs(errors).mean() < 0.04).all() and (abs(errors).max() < 0.08).all()
