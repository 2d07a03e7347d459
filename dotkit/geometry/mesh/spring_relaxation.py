"""Spring relaxation: projecting optodes onto the scalp while preserving their distances."""

import numpy as np
from scipy import sparse

from dotkit.geometry.mesh.closest_point import find_closest_points, normalise_vectors
from dotkit.geometry.mesh.surface import Surface

# An error of 1% in a distance costs as much as sliding an optode this far.
SLIDE_PER_PERCENT_MM = 2.0
# Springs shorter than this are penalised for absolute error rather than relative error.
MIN_SPRING_LENGTH_MM = 10.0
PROJECTION_COUNT = 5
GRADIENT_STEPS = 40


def compute_pair_distances(points: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance of each pair of point indices in an (n, 2) array."""
    return np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)


def relax_springs(
    scalp: Surface,
    points: np.ndarray,
    springs: np.ndarray,
    rest_lengths: np.ndarray,
    max_slide: float,
    stiffness_factors: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Project points onto the scalp, then move them along it to restore the springs' lengths.

    Parameters
    ----------
    springs
        Indices of each spring's two points, with shape (n, 2).
    rest_lengths
        Target Euclidean length of each spring, in mm.
    max_slide
        Maximum displacement of a point from its initial projection, in mm.
    stiffness_factors
        Multiplies each spring's stiffness.
    """
    projection = find_closest_points(scalp, points)
    anchors, spring_count = projection.points, len(springs)
    difference = sparse.csr_array(
        (np.tile([1.0, -1.0], spring_count), springs.ravel(), 2 * np.arange(spring_count + 1)),
        shape=(spring_count, len(points)),
    )
    stiffness = (100 * SLIDE_PER_PERCENT_MM / np.maximum(rest_lengths, MIN_SPRING_LENGTH_MM)) ** 2
    force_matrix = sparse.csr_array(difference.T * (stiffness_factors * stiffness))
    # Each end of a spring corrects half of its error, which keeps the iteration stable.
    step_size = 1 / (1 + 2 * abs(force_matrix).sum(axis=1))[:, None]
    for _ in range(PROJECTION_COUNT):
        points = previous = projection.points
        for step in range(GRADIENT_STEPS):
            # Nesterov's momentum: without it, a large cap takes thousands of steps to shrink.
            lookahead = points + step / (step + 3) * (points - previous)
            spans = difference @ lookahead
            force = (
                force_matrix @ (rest_lengths[:, None] * normalise_vectors(spans) - spans)
                + anchors
                - lookahead
            )
            force -= np.vecdot(force, projection.normals)[:, None] * projection.normals
            slide = lookahead + step_size * force - anchors
            distance = np.minimum(np.linalg.norm(slide, axis=1, keepdims=True), max_slide)
            previous, points = points, anchors + distance * normalise_vectors(slide)
        projection = find_closest_points(scalp, points)
    return projection.points
