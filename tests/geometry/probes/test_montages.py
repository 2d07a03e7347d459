import numpy as np
import pytest

import dotkit as dk
from dotkit.geometry.mesh.closest_point import find_closest_points
from tests.geometry.helpers import is_on_scalp


@pytest.mark.parametrize("centre", ["C3", "Cz", "oz", "AFz"])
def test_grid_preserves_distances_on_scalp(head, centre):
    probe = dk.geometry.grid(head, centre, rows=3, columns=3, spacing=30)
    assert (len(probe.sources), len(probe.detectors)) == (5, 4 + 5)
    np.testing.assert_allclose(probe.distances, [30] * 12 + [8] * 5, atol=0.2)
    points = np.array(list(probe.optodes.values()))
    assert np.abs(find_closest_points(head.scalp, points).heights).max() < 1e-6
    centre_point = head.landmarks[dk.geometry.landmark_name(centre)]
    assert np.linalg.norm(probe.sources["S3"] - centre_point) < 2


def test_grid_max_distance_adds_channels(head):
    options = {"rows": 2, "columns": 4, "spacing": 13, "short_distance": None}
    assert len(dk.geometry.grid(head, **options).pairs) == 10
    assert len(dk.geometry.grid(head, max_distance=30, **options).pairs) == 14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"centre": "Q9"}, "no landmark 'Q9'"),
        ({"rows": 0}, "2 to 2000 optodes"),
        ({"rows": 100, "columns": 100}, "2 to 2000 optodes"),
        ({"spacing": 0.03}, "1 to 100 mm"),
        ({"short_distance": 40}, "below spacing"),
        ({"max_distance": 10}, "at least spacing"),
        ({"rows": 15, "columns": 15, "spacing": 40}, "do not fit"),
    ],
)
def test_grid_invalid_options_raise(head, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.geometry.grid(head, **options)


def count_channels_by_distance(probe, distances):
    errors = abs(probe.distances.values[:, None] - distances)
    return np.bincount(errors.argmin(axis=1)).tolist(), errors.min(axis=1).max()


def test_double_density_matches_published_channels(head):
    probe = dk.geometry.double_density(head)
    counts, max_error = count_channels_by_distance(probe, [7, 15, 30, 33.5])
    assert (len(probe.sources), len(probe.detectors), counts) == (8, 10 + 8, [8, 6, 24, 12])
    assert max_error < 0.5 and is_on_scalp(head, probe)
    centre = np.mean(list(probe.sources.values()), axis=0)
    assert np.linalg.norm(centre - dk.geometry.scalp_point(head, (38, -22, 58))) < 8


@pytest.mark.parametrize(
    ("size", "published"), [("24x28", [84, 128, 48, 92]), ("96x92", [322, 534, 220, 424])]
)
def test_high_density_matches_published_channel_counts(head, size, published):
    probe = dk.geometry.high_density(head, size)
    assert f"{len(probe.sources)}x{len(probe.detectors)}" == size and is_on_scalp(head, probe)
    counts, max_error = count_channels_by_distance(probe, [13, 29, 39, 47])
    assert (
        counts == pytest.approx(published, rel=0.1) and counts[0] == published[0] and max_error < 4
    )
    min_z = min(xyz[2] for xyz in probe.optodes.values())
    assert min_z == pytest.approx(head.landmarks["INI"][2], abs=3)


def test_at_landmarks_names_optodes_and_validates_locations(head):
    probe = dk.geometry.at_landmarks(head, ["c3", "Oz"], {"front": "FC3", "back": "POz"})
    assert probe.pairs == (("S1", "front"), ("S2", "back"))
    np.testing.assert_array_equal(probe.sources["S1"], head.landmarks["C3"])
    for location, cause in (
        ("Q9", "no landmark"),
        ((0, 0, 300), "off the scalp"),
        ((-0.06, 0, 0.06), "metres"),
        ("C3", "same position"),
    ):
        with pytest.raises(dk.InputError, match=cause):
            dk.geometry.at_landmarks(head, ["C3"], [location])


def test_in_line_has_requested_distances(head):
    probe = dk.geometry.in_line(head, "C3", "Cz", [8, 30, 90])
    assert probe.distances.values == pytest.approx([8, 30, 90], abs=0.05) and is_on_scalp(
        head, probe
    )
