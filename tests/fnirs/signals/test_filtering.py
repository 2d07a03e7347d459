import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import dotkit as dk
from dotkit.fnirs import band_pass, regress_out, regress_short_channels, resample
from tests.fnirs.factories import make_series

TIME = np.arange(15_001) / 5
NOISE = make_series(np.random.default_rng(0).normal(size=(3, len(TIME))), TIME)
MIDDLE = slice(1000, 2000)


@pytest.mark.parametrize("order", [1, 3, 5])
@pytest.mark.parametrize(
    ("band", "edges", "kind"),
    [((0.01, 0.1), (0.01, 0.1), "bandpass"), ((None, 2), 2, "low"), ((0.02, None), 0.02, "high")],
)
def test_band_pass_equals_sosfiltfilt(band, edges, kind, order):
    sections = signal.butter(order, edges, kind, fs=5, output="sos")
    expected = NOISE.copy(data=signal.sosfiltfilt(sections, NOISE.values))
    actual = band_pass(NOISE.T, band, order=order).T
    np.testing.assert_allclose(actual.sel(time=MIDDLE), expected.sel(time=MIDDLE), atol=1e-6)


@given(st.integers(501, 900), st.floats(-50, 50))
def test_band_pass_is_time_symmetric_and_removes_trend(length, slope):
    data = NOISE[0, :length]
    mirrored = data.copy(data=data.values[::-1]) + slope * data.time + 1000
    np.testing.assert_allclose(
        band_pass(mirrored, (0.01, 0.1))[::-1], band_pass(data, (0.01, 0.1)), atol=1e-8
    )


def test_band_pass_does_not_ring_from_last_sample():
    actual = band_pass(make_series(1.0 * (TIME[-1] == TIME), TIME), (0.01, 0.1))
    assert abs(actual).max() < 0.1


def test_band_pass_preserves_phase_across_gap():
    wave = make_series(np.sin(2 * np.pi * 0.03 * TIME), TIME)
    retained = (TIME < 1500) | (TIME > 1502)
    actual, complete = band_pass(wave[retained], (0.01, 0.1)), band_pass(wave, (0.01, 0.1))
    np.testing.assert_allclose(actual, complete[retained], atol=2e-3)


def test_band_pass_confines_nan_to_its_sample():
    data = NOISE.copy()
    data[1, 5] = np.nan
    assert list(band_pass(data, (0.01, 0.1)).isnull().sum("time")) == [0, 1, 0]


@pytest.mark.parametrize(
    ("data", "band", "message"),
    [
        (NOISE, (0.01, 2.5), "Nyquist frequency, 2.5 Hz"),
        (NOISE[:, :200], (0.01, 0.1), "100 s of data, got 40 s"),
        (NOISE, (0.1, 0.01), "low_cutoff < high_cutoff"),
        (NOISE, 0.1, r"must be \(low_cutoff, high_cutoff\)"),
        (NOISE.drop_vars("time"), (0.01, 0.1), "time coordinate"),
        (
            NOISE.assign_coords(time=TIME + 1e9 * (TIME > 9)),
            (0.01, 0.1),
            "a tenth of their duration",
        ),
    ],
)
def test_band_pass_rejects_invalid_band(data, band, message):
    with pytest.raises(dk.InputError, match=message):
        band_pass(data, band)


def test_resample_preserves_slow_wave():
    actual = resample(make_series(np.sin(0.1 * TIME), TIME + 3), 0.7)
    np.testing.assert_allclose(np.diff(actual.time), 1 / 0.7)
    error = abs(actual - np.sin(0.1 * (actual.time - 3)))
    assert error[15:-15].max() < 1e-4 and error.max() < 0.03  # The anti-aliasing filter's ends.
    assert actual.time[-1] == pytest.approx(3003)


def test_regress_out_equals_least_squares_with_intercept():
    signals = np.random.default_rng(1).normal(3, 1, (len(TIME), 2)) * [1, 1e-9]
    data = NOISE + 7 + 2 * signals[:, 0]
    design = np.c_[signals / signals.std(axis=0), np.ones(len(TIME))]
    residual = data.values - (design @ np.linalg.lstsq(design, data.values.T)[0]).T
    redundant = np.c_[signals, 2 * signals[:, 0], np.full(len(TIME), 0.1)]
    before = data.copy()
    actual = regress_out(data, xr.DataArray(redundant, {"time": TIME}, ("time", "regressor")))
    np.testing.assert_allclose(
        actual, residual + data.values.mean(axis=1, keepdims=True), atol=1e-9
    )
    xr.testing.assert_identical(data, before)


def test_regress_out_aligns_nuisance_by_channel():
    nuisance = NOISE.assign_coords(channel=["a", "b", "c"])
    assert regress_out(3 * nuisance, nuisance[::-1]).std("time").max() < 1e-12
    with pytest.raises(dk.InputError, match="which the nuisance lacks"):
        regress_out(nuisance, nuisance[:2])


def test_regress_short_channels_separates_wavelengths():
    scalp = NOISE[:2].rename(channel="wavelength").assign_coords(wavelength=[760, 850])
    gain = xr.DataArray([1.0, 2.0, -4.0], {"channel": ["a", "b", "c"]})
    brain = NOISE[2] * (gain < 0)
    actual = regress_short_channels(gain * scalp + brain, (gain > 0)[::-1])
    assert (actual - brain).std("time").max() < 0.03
