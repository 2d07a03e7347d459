import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from tests.inverse.reference import reference_case

# Twelve vertices 2 mm apart along a U, so that its ends are close in space and far along it.
POINTS = [[0, 2 * k, 0] for k in range(6)] + [[2, 2 * k, 0] for k in range(5, -1, -1)]
CHAIN = dk.geometry.Surface(POINTS, [[k, k + 1, k + 1] for k in range(11)])


def build_image(levels, course=(0, 1, 0.5)):
    coords = {"vertex": np.arange(len(levels)), "time": np.arange(len(course))}
    return xr.DataArray(np.outer(levels, course), coords)


TRUTH = build_image([2, 2] + [0] * 10)


def test_score_exact_image_has_no_error():
    scores = dk.validation.score(TRUTH, TRUTH, CHAIN)
    assert {name: value.item() for name, value in scores.items()} == dict.fromkeys(scores, 0) | {
        "auc": 1,
        "auc_close": 1,
        "auc_far": 1,
    }


def test_score_small_case_matches_closed_form():
    image = build_image([1, 0.5, 0.75, 0, 0, 0, 0, 0, 0, 0, 0, -4], course=(0.2, 1, 0.1))
    scores = dk.validation.score(image, TRUTH, CHAIN)
    assert scores.auc_close == pytest.approx(9 / 10)  # One of ten pairs is misordered.
    assert scores.auc_far == pytest.approx(4 / 5)  # Five patches of one vertex; one is stronger.
    assert scores.dmin == pytest.approx(20)
    assert scores.dispersion == pytest.approx(np.sqrt(4 * (0.75**2 + 16) / (1.25 + 0.75**2 + 16)))
    assert scores.shape_error == pytest.approx(np.sqrt((0.2**2 + 0.4**2) / 3))
    assert scores.amplitude_error == pytest.approx(-0.5)


@given(st.integers(0, 2**16), st.floats(1e-6, 1e6))
def test_score_scaled_image_changes_only_amplitude_error(seed, factor):
    image = build_image(np.random.default_rng(seed).random(12))
    images = xr.concat([image, image * factor], "scale")
    scores = (
        dk.validation.score(images, TRUTH[:2], CHAIN).drop_vars("amplitude_error").to_dataarray()
    )
    np.testing.assert_allclose(scores[:, 0], scores[:, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("superficial", [1.495, 13.282, 0.994, 0.951]), ("deep", [3.734, 17.737, 0.768, 0.742])],
)
def test_score_reference_cases_match_reference_scores(data, name, expected):
    case = reference_case(data, name)
    changes = case.data - case.data[:, case.baseline_mask].mean(axis=1, keepdims=True)
    arrays = [case.reconstruction, case.mne_kernel @ changes[:, case.window_mask]]
    # The reference scores the sample at 12 s.
    truth = build_image(case.truth_mask, np.arange(81) == 24).astype(float)
    images = xr.concat([truth.copy(data=array) for array in arrays], "method")
    scores = dk.validation.score(images, truth, case.inputs[2])
    np.testing.assert_allclose([*scores.dispersion, *scores.auc_close], expected, atol=6e-4)
    assert (scores.dmin == 0).all()


def test_score_generator_outside_field_of_view_raises():
    with pytest.raises(dk.InputError, match="outside the field of view"):
        dk.validation.score(TRUTH[1:], TRUTH, CHAIN)
