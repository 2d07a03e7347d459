import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from dotkit.geometry import Surface, landmark_name
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.mesh.voxelisation import voxelise_surface


def build_convex_surface(points):
    shape = ConvexHull(points)
    a, b, c = points[shape.simplices.T]
    outward = np.vecdot(np.cross(b - a, c - a), shape.equations[:, :3]) > 0
    faces = np.where(outward[:, None], shape.simplices, shape.simplices[:, ::-1])
    return Surface(points, faces), shape.equations


CUBE = build_convex_surface(20.0 * np.array(list(np.ndindex(2, 2, 2))) - 10)[0]


@given(st.tuples(*[st.floats(-30, 30)] * 3))
def test_find_closest_points_on_cube_matches_closed_form(point):
    point = np.array(point)
    outside = np.linalg.norm(point - np.clip(point, -10, 10))
    expected = outside or np.abs(point).max() - 10
    projection = find_closest_points(CUBE, point[None])
    assert projection.heights[0] == pytest.approx(expected, abs=1e-9)
    assert np.abs(projection.points).max() == pytest.approx(10)


@given(st.integers(0, 1000))
def test_voxelise_surface_convex_hull_matches_half_spaces(seed):
    surface, planes = build_convex_surface(np.random.default_rng(seed).uniform(-4, 24, (30, 3)))
    voxels = np.moveaxis(np.indices((20, 21, 22)), 0, -1)
    inside = (voxels @ planes[:, :3].T + planes[:, 3] < 0).all(axis=-1)
    np.testing.assert_array_equal(voxelise_surface(surface, np.eye(4), inside.shape), inside)


def test_voxelise_surface_grid_aligned_cube_has_exact_volume():
    affine = np.eye(4)
    affine[:3, 3] = -15
    assert voxelise_surface(CUBE, affine, (30, 30, 30)).sum() == 20**3


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Nz", "NAS"),
        ("NASION", "NAS"),
        ("iz", "INI"),
        ("Al", "LPA"),
        ("AR", "RPA"),
        ("Left ear", "LPA"),
        ("CZ ", "Cz"),
        ("FPZ", "Fpz"),
        ("afp10H", "AFp10h"),
        ("A1", "A1"),
        ("13", "13"),
        ("my point", "my point"),
    ],
)
def test_landmark_name_normalises_spelling(text, name):
    assert landmark_name(text) == name
