import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dotkit.light.monte_carlo import photon_physics

F = np.float32
fractions = st.floats(2**-24, 1 - 2**-24, width=32).map(F)


def test_draw_uniform_matches_xoshiro128_plus():
    # The published generator's first outputs from the state (1, 2, 3, 4).
    state = tuple(np.uint32([1, 2, 3, 4]))
    for bits in (5, 12295, 25178119, 27286542, 39879690):
        value, state = photon_physics.draw_uniform(tuple(np.uint32(state)))
        assert value == ((bits >> 9) + 0.5) / 2**23


@given(fractions)
def test_sample_free_path_and_azimuth_match_numpy(random):
    assert photon_physics.sample_free_path(random) == pytest.approx(
        -np.log(float(random)), rel=1e-6
    )
    angle = 2 * np.pi * (float(random) - 0.5)
    assert photon_physics.sample_azimuth(random) == pytest.approx(
        (np.cos(angle), np.sin(angle)), abs=1e-5
    )


@pytest.mark.parametrize("g", [0, 0.01, 0.9, -0.5])
@pytest.mark.parametrize("old", [(0, 0, 1), (0, 0, -1), (0.48, -0.64, -0.6)])
def test_scatter_henyey_greenstein_has_expected_moments(g, old):
    steps = [F((np.arange(count) + 0.5) / count) for count in (400, 4)]
    new = np.array(
        [
            photon_physics.scatter_henyey_greenstein(*F(old), F(g), a, b)
            for a in steps[0]
            for b in steps[1]
        ]
    )
    assert np.linalg.norm(new, axis=1) == pytest.approx(1, abs=1e-6)
    assert new.mean(axis=0) == pytest.approx(g * np.array(old), abs=1e-3)
    assert np.mean(1.5 * (new @ old) ** 2 - 0.5) == pytest.approx(g**2, abs=1e-3)


def test_cross_boundary_obeys_snell_brewster_and_critical_angle():
    assert photon_physics.compute_fresnel_reflectance(F(1), F(1), F(1.5))[0] == pytest.approx(0.04)
    brewster = F(np.cos(np.arctan(1.5)))
    assert photon_physics.compute_fresnel_reflectance(brewster, F(1), F(1.5))[0] == pytest.approx(
        (5 / 13) ** 2 / 2, rel=1e-5
    )
    passed = photon_physics.cross_boundary(*F([-0.8, 0.6, 0, 1.4, 1, 0.99]))
    assert passed == pytest.approx((True, -np.sqrt(1 - 0.84**2), 0.84, 0), abs=1e-6)
    trapped = photon_physics.cross_boundary(*F([-0.6, 0.8, 0, 1.4, 1, 0.999]))
    assert trapped == pytest.approx((False, 0.6, 0.8, 0))
