import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import splu

import dotkit as dk
from dotkit.light import Diffusion, Medium, fluence, sensitivity
from dotkit.light.diffusion.finite_volume import (
    Discretisation,
    compute_boundary_factor,
    partition_optodes,
)
from dotkit.light.diffusion.stencil import DIAGONAL, FACES
from dotkit.light.optode_sources import build_optodes
from tests.light.factories import build_slab_head, build_slab_properties, build_star_probe

RINGS = {15: 7, 21: 10, 31: 15}  # The reference's ring for each distance in mm.
BEARINGS = (0, 15, 30, 45)


def compute_path_lengths(reference, engine):
    """Return path lengths with shape (distance, bearing, layer)."""
    head, properties = (
        build_slab_head(reference["labels"]),
        build_slab_properties(reference["prop"][1:]),
    )
    probe = build_star_probe(RINGS, BEARINGS)
    paths = sensitivity(head, probe, on="tissue", engine=engine, properties=properties)
    return paths.values.reshape(len(RINGS), len(BEARINGS), -1)


def test_sensitivity_sum_matches_mcx_path_length(data):
    reference = np.load(data / "forward/slab_homogeneous.npz")
    expected = reference["partial_path"][list(RINGS.values())]
    np.testing.assert_allclose(
        compute_path_lengths(reference, Diffusion(1))[..., 0] / expected, 1, atol=0.015
    )
    # The reference is a mean around a ring. Cells of 2 mm give shorter paths along their axes.
    coarse = compute_path_lengths(reference, Diffusion())[..., 0] / expected
    np.testing.assert_allclose(np.average(coarse, axis=1, weights=[1, 2, 2, 1]), 1, atol=0.015)
    np.testing.assert_allclose(coarse, 1, atol=0.04)


def test_sensitivity_layered_slab_matches_mcx_partial_paths(data):
    reference = np.load(data / "forward/slab_layered.npz")
    paths, expected = (
        compute_path_lengths(reference, Diffusion(1)).mean(axis=1),
        reference["partial_path"],
    )
    np.testing.assert_allclose(
        paths.sum(axis=1), expected[list(RINGS.values())].sum(axis=1), rtol=0.04
    )
    np.testing.assert_allclose(paths[-1], expected[RINGS[31]], rtol=0.1)


def test_fluence_matches_monte_carlo(data):
    reference = np.load(data / "forward/slab_homogeneous.npz")
    head, properties = (
        build_slab_head(reference["labels"]),
        build_slab_properties(reference["prop"][1:]),
    )
    fields = fluence(head, build_star_probe([30]), 800, engine=Diffusion(1), properties=properties)
    field = fields.field("S1").values
    ring = np.hypot(*(np.indices(field.shape[:2]) - 50)) // 2
    actual = np.array([field[ring == index, 3:20].mean(axis=0) for index in range(5, 15)])
    expected, error = (reference[key][5:15, 3:20] for key in ("fluence_rz", "fluence_rz_se"))
    assert (np.abs(actual - expected) < 0.03 * expected + 2 * error).all()


def test_fluence_readings_match_half_space_closed_form():
    mua, musp, n = 0.02, 0.8, 1.4
    distances = np.array([15, 25, 35])
    head, probe = build_slab_head(np.ones((101, 101, 40))), build_star_probe(distances)
    properties = build_slab_properties([(mua, musp, 0, n)])
    fields = fluence(head, probe, 800, engine=Diffusion(1), properties=properties)
    # Robin's condition is met exactly by a mirror source and a fading line of sinks behind it.
    diffusion, depth = 1 / (3 * musp), 1 / musp
    length = 2 * 2.95 * diffusion
    steps, weights = np.polynomial.laguerre.laggauss(60)

    def evaluate_green(z):
        r = np.hypot(distances[:, None], z)
        return np.exp(-np.sqrt(mua / diffusion) * r) / (4 * np.pi * diffusion * r)

    exact = evaluate_green(np.array([0, 2 * depth])).sum(axis=1)
    exact -= 2 * evaluate_green(2 * depth + length * steps) @ weights
    np.testing.assert_allclose(fields.readings[0, 1:] * n**2, exact, rtol=0.04)


def test_compute_boundary_factor_matches_known_values():
    np.testing.assert_allclose(
        compute_boundary_factor(np.array([1, 1.37, 1.4])), [1, 2.76, 2.95], atol=0.01
    )


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_solve_random_medium_matches_direct_solver(seed):
    rng = np.random.default_rng(seed)
    labels = np.kron(rng.integers(1, 4, (14, 6, 5)), np.ones((3, 3, 3)))
    labels[20:26, 4:12, 8:12] = 0
    rows = np.c_[rng.uniform(0.002, 0.05, 3), rng.uniform(0.3, 2, 3), [0] * 3, rng.uniform(1, 2, 3)]
    head, probe = build_slab_head(labels), build_star_probe([12, 32], source=(5.3, 8.1, 0))
    medium = Medium.of(head, build_slab_properties(rows), 800)
    problem = Discretisation(medium, build_optodes(head, probe, medium), 2, 1e-5)
    group = np.arange(3)
    corner, box, (links, weights) = problem.build_crop(group)
    entries = (
        weights[:, :FACES].ravel(),
        links[:, :FACES].ravel(),
        FACES * np.arange(len(links) + 1),
    )
    matrix = sparse.diags_array(weights[:, DIAGONAL].astype(float)) - sparse.csr_array(entries)
    cells = problem.get_footprint_cells(corner, box)
    sources = np.array([np.bincount(cells[i], problem.weights[i], len(links)) for i in group]).T
    exact = splu(matrix.tocsc()).solve(sources)
    patch, readings = problem.solve(group)
    np.testing.assert_allclose(patch.values, np.maximum(exact, 0), rtol=1e-3)
    np.testing.assert_allclose(readings, sources.T @ exact, rtol=1e-3)


def test_fluence_is_reciprocal_between_crops(head):
    probe = dk.geometry.grid(head, rows=4, columns=6, spacing=20, max_distance=45)
    fields = fluence(head, probe, 850)
    assert len(fields.patches) == 3
    sources, detectors = np.transpose(
        [list(map(fields.optodes.names.index, p)) for p in probe.pairs]
    )
    forward, backward = fields.readings[sources, detectors], fields.readings[detectors, sources]
    np.testing.assert_allclose(forward, backward, rtol=1e-3)


def test_fluence_clear_tissue_warns_and_clips_scattering():
    labels = np.ones((60, 40, 20))
    labels[..., 8:10] = 2
    head, probe = build_slab_head(labels), build_star_probe([25], source=(15, 20, 0))
    floor, clear = (
        build_slab_properties([(0.02, 1, 0, 1.4), (0.004, s, 0, 1.4)]) for s in (0.1, 0.001)
    )
    with pytest.warns(dk.DataWarning, match="clear tissue"):
        readings = fluence(head, probe, 800, properties=clear).readings
    np.testing.assert_allclose(readings, fluence(head, probe, 800, properties=floor).readings, 1e-3)


@given(st.integers(1, 300))
def test_partition_optodes_uses_minimum_group_count(count):
    groups = partition_optodes(np.random.default_rng(count).normal(size=(count, 3)))
    assert sorted(np.concatenate(groups)) == list(range(count))
    assert len(groups) == -(-count // 16)
    assert max(map(len, groups)) <= 16
