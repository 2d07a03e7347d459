import numpy as np
import pytest
from scipy import integrate, stats

import dotkit as dk
from dotkit.response import CANONICAL, DoubleGamma, convolution_matrix, to_events

STEP = 0.005
TIME = np.arange(-5, 120, STEP)


def test_canonical_response_is_spms_double_gamma():
    expected = (stats.gamma.pdf(TIME, 6) - stats.gamma.pdf(TIME, 16) / 6) * 1.2
    np.testing.assert_allclose(CANONICAL(TIME), expected, atol=1e-12)
    assert TIME[CANONICAL(TIME).argmax()] == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize("model", [CANONICAL, DoubleGamma(5, 12, 0.9, 1.3, 0.35)])
def test_double_gamma_slope_and_integral_match_numerical_values(model):
    values = model(TIME)
    np.testing.assert_allclose(model(TIME, 1), np.gradient(values, STEP), atol=1e-5)
    integral = integrate.cumulative_trapezoid(values, dx=STEP, initial=0)
    np.testing.assert_allclose(model(TIME, -1), integral, atol=1e-6)
    assert integral[-1] == pytest.approx(1)


def test_to_events_equals_numerical_convolution():
    middles = TIME + STEP / 2
    stimulus = 1.0 * ((middles > 3) & (middles < 23)) - 2.0 * ((middles > 30) & (middles < 31.5))
    expected = np.convolve(stimulus, CANONICAL(TIME[TIME > 0] - STEP / 2))[: len(TIME)] * STEP
    actual = to_events(TIME, [3, 30], [20, 1.5], [1, -2])
    np.testing.assert_allclose(actual, expected, atol=3e-3)
    slope = to_events(TIME, [3, 30], [20, 1.5], [1, -2], derivative=1)
    np.testing.assert_allclose(slope, np.gradient(actual, STEP), atol=1e-5)


def test_to_events_impulse_is_limit_of_short_blocks():
    np.testing.assert_allclose(to_events(TIME, 2), to_events(TIME, 2, 1e-5, 1e5), atol=1e-5)


def test_convolution_matrix_is_causal_convolution():
    activity = np.random.default_rng(0).normal(size=40)
    expected = np.convolve(activity, 2 * CANONICAL(2.0 * np.arange(40)))[:40]
    np.testing.assert_allclose(convolution_matrix(40, 2.0) @ activity, expected, atol=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda: to_events(TIME[::-1], 0),
        lambda: to_events(TIME, np.nan),
        lambda: to_events(TIME, 0, -1),
        lambda: DoubleGamma(delay=-1),
        lambda: convolution_matrix(10, 0),
    ],
)
def test_response_functions_reject_invalid_input(call):
    with pytest.raises(dk.InputError):
        call()
