import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from dotkit.light.jacobian.voronoi import NO_INDEX, find_nearest_vertices, find_nearest_voxels


@given(st.integers(0, 10**6), st.integers(1, 200), st.floats(0.3, 12), st.floats(0.01, 1))
def test_find_nearest_vertices_and_voxels_match_brute_force(seed, count, limit, density):
    rng = np.random.default_rng(seed)
    mask = rng.random(shape := rng.integers(1, 19, 3)) < density
    mask.flat[0] = True
    vertices = rng.uniform(-5, shape + 5, (count, 3))
    distances = cdist(np.argwhere(mask), vertices)

    vertex_indices = find_nearest_vertices(mask, vertices, limit)
    assert (vertex_indices[~mask] == NO_INDEX).all()
    expected = np.where(distances.min(axis=1) < limit, distances.argmin(axis=1), NO_INDEX)
    np.testing.assert_array_equal(vertex_indices[mask], expected)

    nearest = np.flatnonzero(mask)[distances.argmin(axis=0)]
    expected = np.where(distances.min(axis=0) < limit, nearest, NO_INDEX)
    np.testing.assert_array_equal(find_nearest_voxels(mask, vertices, limit), expected)
