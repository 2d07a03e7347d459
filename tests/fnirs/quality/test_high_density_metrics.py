import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import dotkit as dk

TIME = np.arange(3000) / 10


def build_series(values):
    return xr.DataArray(values, {"time": TIME}, ("channel", "time"))


# The head bends the large cap, which shortens a few channels into another order.
@pytest.mark.parametrize(("size", "bent"), [("24x28", 0), ("96x92", 45)])
def test_neighbour_order_on_head_matches_flat_lattice(head, size, bent):
    orders = dk.fnirs.neighbour_order(dk.geometry.high_density(head, size).distances)
    for order in (1, 2, 3, 4):
        within = dk.geometry.high_density(head, size, neighbours=order).channels
        assert len(set(orders.channel[orders <= order].values) ^ set(within)) <= bent
    assert orders.spacing == pytest.approx(13, abs=0.5)


def test_neighbour_order_requires_distances():
    with pytest.raises(dk.InputError, match="distances must be positive"):
        dk.fnirs.neighbour_order(xr.DataArray([13, np.nan], dims="channel"), 13)


def test_pulse_snr_matches_sine_in_white_noise():
    amplitude = np.repeat([0, 1, 3], 40)[:, None]
    noise = np.random.default_rng(0).standard_normal((120, 3000))
    values = np.r_[amplitude * np.sin(2 * np.pi * 1.2 * TIME) + noise, np.ones((1, 3000))]
    snr = dk.fnirs.pulse_snr(build_series(values))
    # The noise's unit variance is spread over 5 Hz, and the sine's over the window's 0.2 Hz.
    expected = 10 * np.log10(1 + np.array([0, 1, 9]) / 2 / 0.2 * 5)
    np.testing.assert_allclose(snr.values[:-1].reshape(3, -1).mean(axis=1), expected, atol=0.3)
    assert snr.pulse_hz == pytest.approx(1.2, abs=0.01)
    assert np.isnan(snr[-1])
    with pytest.raises(dk.InputError, match="before any resampling"):
        dk.fnirs.pulse_snr(build_series(values)[:, ::10])


def test_gvtd_equals_step_amplitude():
    values = np.outer([3, -4, np.nan], TIME >= 100)
    expected = np.sqrt(12.5) * (TIME == 100)
    np.testing.assert_allclose(dk.fnirs.gvtd(build_series(values).T), expected)


@given(st.sets(st.integers(1, 199), max_size=6), st.sampled_from([(0.1, 1), (0.1, 0), (None, 1)]))
def test_causal_filter_is_independent_of_chunking(cuts, band):
    band = band[0], band[1] or None
    values = 5 + np.random.default_rng(0).standard_normal((2, 3, 200))
    running = dk.fnirs.CausalFilter(band, 10)
    actual = np.concatenate([running(part) for part in np.split(values, sorted(cuts), -1)], -1)
    kind = "low" if band[0] is None else "high" if band[1] is None else "band"
    b, a = signal.butter(3, np.squeeze([edge for edge in band if edge]), kind, fs=10)
    first = values[..., :1]
    expected = signal.lfilter(b, a, values - first) + first * (kind == "low")
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_causal_filter_rejects_invalid_samples():
    running = dk.fnirs.CausalFilter((None, 1), 10)
    running([[1.0], [2.0]])
    with pytest.raises(dk.InputError, match="finite"):
        running([[1.0], [np.nan]])
    with pytest.raises(dk.InputError, match="keep the leading shape"):
        running([[1.0]])
    np.testing.assert_allclose(running([[1.0], [2.0]]), [[1], [2]])
