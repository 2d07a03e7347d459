from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import dotkit as dk
from dotkit.geometry import register
from dotkit.geometry.mesh.closest_point import find_closest_points

FIDUCIALS = ("NAS", "LPA", "RPA")
FIVE_LANDMARKS = (*FIDUCIALS, "INI", "Cz")
LANDMARK_SETS = [FIDUCIALS, FIVE_LANDMARKS[:4], FIVE_LANDMARKS, None]


@pytest.fixture(scope="module")
def probe(head):
    return dk.geometry.grid(head, rows=3, columns=4)


def transform_probe(probe, matrix, shift=(0, 0, 0), landmarks=None):
    def transform_points(points, names=None):
        return {name: matrix @ points[name] + shift for name in names or points}

    return replace(
        probe,
        sources=transform_points(probe.sources),
        detectors=transform_points(probe.detectors),
        landmarks=transform_points(probe.landmarks, landmarks),
    )


def get_positions(probe):
    return np.array(list(probe.optodes.values()))


@given(st.integers(0, 1000), st.sampled_from(LANDMARK_SETS))
def test_register_inverts_rigid_transform(head, probe, seed, landmarks):
    rng = np.random.default_rng(seed)
    digitised = transform_probe(
        probe, Rotation.random(rng=rng).as_matrix(), rng.normal(0, 99, 3), landmarks
    )
    registered = register(digitised, head)
    np.testing.assert_allclose(get_positions(registered), get_positions(probe), atol=1e-3)
    for name in ("landmark_residual", "scalp_distance", "distance_change"):
        assert np.abs(registered.registration[name]).max() < 1e-3


@pytest.mark.parametrize("size", [(0.87, 0.87, 0.87), (0.88, 0.97, 0.92), (1.08, 1.05, 1.1)])
def test_register_scaled_head_preserves_location_and_distances(head, probe, size):
    measured = transform_probe(probe, np.diag(size), landmarks=FIVE_LANDMARKS)
    registered, unrelaxed = register(measured, head), register(measured, head, max_slide=0)
    assert np.abs(unrelaxed.distances / measured.distances - 1).max() > 0.05
    np.testing.assert_allclose(registered.distances, measured.distances, rtol=0.01)
    assert np.linalg.norm((get_positions(registered) - get_positions(probe)).mean(axis=0)) < 3
    assert np.abs(find_closest_points(head.scalp, get_positions(registered)).heights).max() < 1e-6
    change = registered.distances - measured.distances
    np.testing.assert_allclose(registered.registration.distance_change, change, atol=1e-9)


def test_register_large_cap_respects_max_slide(head):
    cap = dk.geometry.grid(head, "Cz", rows=8, columns=8, short_distance=None)
    registered = register(transform_probe(cap, 0.85 * np.eye(3), landmarks=FIVE_LANDMARKS), head)
    assert np.linalg.norm(get_positions(registered) - get_positions(cap), axis=1).max() < 10.5


@pytest.mark.parametrize("landmarks", LANDMARK_SETS)
@pytest.mark.parametrize("centre", ["C3", "Oz", "Fpz", "T8"])
def test_register_mirrored_probe_raises(head, centre, landmarks):
    probe = dk.geometry.grid(head, centre, rows=2, columns=3)
    with pytest.raises(dk.InputError, match="mirror image"):
        register(transform_probe(probe, np.diag([1, -1, 1]), landmarks=landmarks), head)


@pytest.mark.parametrize(
    ("landmarks", "pair"), [(FIDUCIALS, FIDUCIALS[1:]), (FIVE_LANDMARKS, ("NAS", "INI"))]
)
def test_register_swapped_landmarks_raise(head, probe, landmarks, pair):
    points = {name: probe.landmarks[name] for name in landmarks}
    points[pair[0]], points[pair[1]] = points[pair[1]], points[pair[0]]
    with pytest.raises(dk.InputError, match="mirror image"):
        register(replace(probe, landmarks=points), head)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda p: transform_probe(p, np.diag([1, 1, 0])), "flat layout"),
        (lambda p: transform_probe(p, np.full((3, 3), np.nan)), "no 3-D positions"),
        (lambda p: transform_probe(p, np.zeros((3, 3))), "no 3-D positions"),
        (lambda p: replace(p, sources={**p.sources, "S2": [np.nan] * 3}), "positions for S2"),
        (lambda p: replace(p, sources={**p.sources, "S2": [0, 0, 0]}), "badly at S2"),
        (
            lambda p: transform_probe(p, np.eye(3), landmarks=FIDUCIALS[:2]),
            r"too few landmarks.*\(NAS, LPA\)",
        ),
        (
            lambda p: replace(transform_probe(p, np.eye(3), (9, 0, 40)), landmarks={}),
            "too few landmarks",
        ),
        (lambda p: transform_probe(p, np.eye(3), landmarks=("FCz", "Cz", "CPz")), "along a line"),
        (lambda p: replace(p, landmarks=dict.fromkeys(FIVE_LANDMARKS, (0, 0, 0))), "at one point"),
        (lambda p: transform_probe(p, np.eye(3) / 10), "10 times the size"),
        (lambda p: replace(p, landmarks={**p.landmarks, "Cz": [0, 0, 0]}), "Cz by"),
        (
            lambda p: replace(transform_probe(p, np.eye(3), (-40, 0, 0)), landmarks=p.landmarks),
            "a median",
        ),
        (lambda p: replace(p, pairs=()), "no channels"),
    ],
)
def test_register_invalid_probe_raises(head, probe, corrupt, message):
    with pytest.raises(dk.InputError, match=message):
        register(corrupt(probe), head)


def test_register_small_patch_without_landmarks_requires_aligned(head):
    patch = replace(dk.geometry.grid(head, rows=2, columns=2, spacing=15), landmarks={})
    with pytest.raises(dk.InputError, match="aligned=True"):
        register(patch, head)
    np.testing.assert_allclose(
        get_positions(register(patch, head, aligned=True)), get_positions(patch)
    )


def test_register_ignores_unused_optodes_and_unknown_landmarks(head, probe):
    with_extras = replace(
        probe,
        sources={**probe.sources, "S98": [np.nan] * 3, "S99": [0, 0, 0]},
        landmarks={n.lower(): probe.landmarks[n] for n in FIDUCIALS}
        | {"Cz": [np.nan] * 3, "7": [1] * 3},
    )
    registered = register(with_extras, head)
    assert list(registered.optodes) == list(probe.optodes)
    assert list(registered.registration.landmark) == list(FIDUCIALS)


def test_register_report_round_trips_through_save(head, probe, tmp_path):
    report = register(probe, head).registration
    dk.save(report, tmp_path / "fit.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "fit.nc"), report)


def test_register_tapping_array_is_centred_on_c3(head, data):
    recorded = dk.fnirs.read(data / "fnirs/gpl/motor/uNTS_FingerTap_Subj01.nirs").probe
    registered = register(recorded, head)
    centre = find_closest_points(
        head.scalp, get_positions(registered).mean(axis=0, keepdims=True)
    ).points
    assert np.linalg.norm(centre - head.landmarks["C3"]) < 15
    assert registered.registration.landmark_residual.max() < 7
    assert np.abs(registered.registration.distance_change).max() < 1


def test_register_template_cap_matches_named_points(head, data):
    recorded = dk.fnirs.read(data / "fnirs/open/snirf/snirf2bids_inclusion.snirf").probe
    registered = register(recorded, head)
    distances = [
        np.linalg.norm(registered.optodes[optode] - head.landmarks[name])
        for optode, xyz in recorded.optodes.items()
        for name, point in recorded.landmarks.items()
        if np.linalg.norm(xyz - point) < 2
    ]
    assert len(distances) == 4
    assert max(distances) < 8
    with pytest.warns(dk.DataWarning, match="no landmarks"):
        without_landmarks = register(replace(recorded, landmarks={}), head)
    assert (
        np.median(
            np.linalg.norm(get_positions(without_landmarks) - get_positions(registered), axis=1)
        )
        < 12
    )


def test_register_three_fiducials_in_another_frame_fit_scalp(head, data):
    recorded = dk.fnirs.read(data / "fnirs/reference-only/snirf/mnenirs_nirscout.snirf").probe
    assert register(recorded, head).registration.scalp_distance.max() < 4
    with pytest.raises(dk.InputError, match="mirror image"):
        register(transform_probe(recorded, np.diag([-1, 1, 1])), head)
    with pytest.raises(dk.InputError, match="too few landmarks"):
        register(replace(recorded, landmarks={}), head)
