"""The steps that build the cMEM prior: MSP, parcellation and the smoothing kernel."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import Delaunay

import dotkit as dk
from dotkit.inverse.maximum_entropy.laplacian_kernel import compute_smoothing_kernel
from dotkit.inverse.maximum_entropy.msp import compute_msp_scores
from dotkit.inverse.maximum_entropy.parcel_prior import ParcelPrior
from dotkit.inverse.maximum_entropy.parcellation import build_discs, grow_parcels

SEEDS = st.integers(0, 2**16)


def make_irregular_mesh(seed, vertex_count=150):
    points = np.random.default_rng(seed).uniform(0, 40, (vertex_count, 2))
    vertices = np.c_[points, np.zeros(vertex_count)]
    # The last vertex belongs to no face.
    return dk.geometry.Surface(vertices, Delaunay(points[:-1]).simplices)


@given(SEEDS)
def test_compute_smoothing_kernel_equals_truncated_series(seed):
    adjacency = make_irregular_mesh(seed).adjacency
    exponent = 0.3 * (adjacency.toarray() - np.diag(adjacency.sum(axis=1)))
    series = sum(np.linalg.matrix_power(exponent, i) / math.factorial(i) for i in range(8))
    expected = np.where(series > np.exp(-8), series, 0)
    actual = compute_smoothing_kernel(adjacency, 0.6).toarray()
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@given(SEEDS, st.floats(8, 20))
def test_grow_parcels_first_parcel_is_neighbourhood_of_top_vertex(seed, radius):
    edge_lengths = make_irregular_mesh(seed).edge_lengths
    priority = np.r_[np.random.default_rng(seed).random(149), 0]
    labels = grow_parcels(edge_lengths, priority, radius)
    neighbourhood = dijkstra(edge_lengths, indices=priority.argmax()) <= radius
    assert (labels[neighbourhood] == 0).all() or neighbourhood.sum() < 3
    assert labels[-1] == -1
    assert np.bincount(labels[labels >= 0]).min() >= 3


@given(SEEDS)
def test_build_discs_distances_match_dijkstra(seed):
    edge_lengths = make_irregular_mesh(seed).edge_lengths
    discs = build_discs(edge_lengths, 10, 4)
    distances = dijkstra(edge_lengths, indices=discs.indices[discs.indptr[:-1]])
    np.testing.assert_allclose(discs.toarray(), np.where(distances <= 10, distances, 0))
    assert (distances.min(axis=0) < 4).all()


def test_msp_scores_and_activation_match_best_reference(case):
    changes = case.data - case.data[:, case.baseline_mask].mean(axis=1, keepdims=True)
    matrix = case.sensitivity.astype(float)
    scores = compute_msp_scores(matrix, changes[:, case.window_mask])
    np.testing.assert_allclose(scores[:, 24], case.msp_peak, rtol=0, atol=1e-5)
    identity = sparse.eye_array(len(scores), format="csr")
    prior = ParcelPrior(case.parcels, identity, np.ones(len(scores)), matrix.T)
    activation = prior.compute_activation(scores)
    np.testing.assert_allclose(activation.T, case.alpha_prior, rtol=0, atol=1e-5)
