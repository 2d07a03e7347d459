"""Monte Carlo against published tables, MCX and closed forms."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

import dotkit as dk
from dotkit.light import Medium, MonteCarlo
from dotkit.light.monte_carlo import photon_physics, voxel_transport

DOWN = (0, 0, 1)
CUBE = (0.005, 1, 0.01, 1.37)
COLIN = [
    *[(0.019, 7.8182, 0.89, 1.37)] * 2,
    (0.0004, 0.009, 0.89, 1.37),
    (0.02, 9, 0.89, 1.37),
    (0.08, 40.9, 0.84, 1.37),
    (0, 0, 0, 1),
]


def build_cube(radius=0):
    offsets = np.indices((60, 60, 60)) + 0.5 - 30
    return 1 + (np.linalg.norm(offsets, axis=0) < radius)


def build_mcx_case(name, data):
    if name == "colin27":
        labels = np.load(data / "fnirs/gpl/atlas/colin27_head.npz")["labels"]
        return Medium.from_table(labels, COLIN), (75, 67.38, 167.5), (0.1636, 0.4569, -0.8743)
    square = np.c_[10 + 40 * (np.argwhere(np.ones((50, 50))) + 0.5) / 50, np.zeros(2500)]
    radius, rows, outside, start = {
        "cube60": (0, [CUBE], 1.37, (29, 29, 0)),
        "cube60b": (0, [CUBE], 1, (29, 29, 0)),
        "cube60planar": (0, [CUBE], 1, square),
        "cubesph60b": (15, [CUBE, (0.002, 5, 0.9, 1)], 1, (29, 29, 0)),
        "spherebox": (10, [(0.002, *CUBE[1:]), (0.05, 5, 0.9, 1.37)], 1.37, (29.5, 29.5, 0)),
    }[name]
    return Medium.from_table(build_cube(radius), rows, n_outside=outside), start, DOWN


@pytest.mark.parametrize(
    "name", ["cube60", "cube60b", "cube60planar", "cubesph60b", "spherebox", "colin27"]
)
def test_beam_absorption_matches_mcx_benchmarks(data, name):
    reference = np.load(data / "forward/mcx_benchmarks.npz")
    row = reference["name"].tolist().index(name)
    engine = MonteCarlo(100_000 if name == "colin27" else 300_000, max_ns=5, roulette=0)
    beam = engine.beam(*build_mcx_case(name, data))
    absorbed = beam.sel(fate="absorbed")
    error = np.hypot(reference["absorbed_se"][row], absorbed.energy_error)
    assert abs(absorbed.energy - reference["absorbed"][row]) < 3 * error
    assert beam.energy.sum() == pytest.approx(1, abs=1e-6)


def simulate_slab(layers, rows, voxel_mm):
    labels = np.broadcast_to(layers, (100, 100, len(layers)))
    medium = Medium.from_table(labels, rows, voxel_mm=voxel_mm)
    beam = MonteCarlo(1_000_000).beam(medium, (50 * voxel_mm, 50 * voxel_mm, 0), DOWN, exits=True)
    z, weights = beam.exit_position.values[:, 2], beam.exit_weight.values
    specular = ((rows[0][3] - 1) / (rows[0][3] + 1)) ** 2
    faces = (z < 1e-4, z > len(layers) * voxel_mm - 1e-4)
    return [(1 - specular) * weights[face].sum() for face in faces], specular


def test_beam_matches_published_reflectance(data):
    reference = np.load(data / "forward/published.npz")
    slab, _ = simulate_slab([1], [(1, 9, 0.75, 1)], 0.2)
    (half_space, _), specular = simulate_slab([1] * 40, [(1, 9, 0, 1.5)], 0.5)
    rows = [(0.1, 10, 0.9, 1.37), (0.1, 1, 0, 1.37), (0.2, 1, 0.7, 1.37)]
    layers, _ = simulate_slab([1, 2, 3, 3], rows, 1)
    actual = np.array([*slab, half_space + specular, *layers])
    exact = np.where(
        np.isnan(reference["adding_doubling"]), reference["mcml"], reference["adding_doubling"]
    )
    assert actual == pytest.approx(exact, abs=1e-3)  # Three standard errors.
    assert actual == pytest.approx(reference["published"], abs=2e-3)


@pytest.mark.parametrize("name", ["homogeneous", "layered"])
def test_beam_in_slab_matches_mcx(data, name):
    reference = np.load(data / f"forward/slab_{name}.npz")
    rows, start, edges = reference["prop"][1:], reference["src_pos"], reference["r_edges"]

    def run_beam(rows, photons):
        engine = MonteCarlo(photons, max_ns=5, roulette=0)
        beam = engine.beam(Medium.from_table(reference["labels"], rows), start, DOWN, exits=True)
        top = beam.isel(exit=beam.exit_position.values[:, 2] < 1e-4)
        radius = np.linalg.norm(top.exit_position.values - start, axis=1)
        return beam, np.histogram(radius, edges, weights=top.exit_weight.values)[0]

    beam, reflectance = run_beam(rows, 4_000_000)
    # The reference has a fifth of the photons, so the two together err by 1.1 of its errors.
    assert (abs(beam.absorbed - reference["absorbed"]) < 4.4 * reference["absorbed_se"]).all()
    assert (abs(reflectance - reference["reflectance"]) < 4.4 * reference["reflectance_se"]).all()

    ring = np.digitize(np.hypot(*(np.indices((101, 101)) - 50)), edges) - 1
    actual = np.array([beam.fluence.values[ring == index].mean(axis=0) for index in range(20)])
    expected, error = reference["fluence_rz"], reference["fluence_rz_se"]
    precise, fair = error < 0.01 * expected, error < 0.03 * expected
    relative = actual[precise] / expected[precise] - 1
    agreeing_fraction = np.mean((abs(actual - expected) < 4 * error + 0.01 * expected)[fair])
    # What is left is the reference's own noise, which is 0.7% in these bins.
    assert np.sqrt(np.mean(relative**2)) < 0.01 and abs(relative).max() < 0.05
    assert abs(relative.mean()) < 0.004
    assert agreeing_fraction > 0.99

    # Absorption changes no photon's way, so with one seed this derivative is the mean path.
    rings, step = [3, 7, 10], 1e-5
    before = run_beam(rows, 200_000)[1][rings]
    for layer in range(len(rows)):
        perturbed_rows = rows.astype(float)
        perturbed_rows[layer, 0] += step
        paths = np.log(before / run_beam(perturbed_rows, 200_000)[1][rings]) / step
        tolerance = 4 * np.sqrt(5) * reference["partial_path_se"][rings, layer]
        assert (abs(paths - reference["partial_path"][rings, layer]) < tolerance + 0.01).all()


@given(
    st.sampled_from([0, 0.01, 0.3, 8]),
    st.sampled_from([0, 0.5, 20]),
    st.floats(-0.9, 0.95),
    st.floats(1, 1.6),
    st.sampled_from([0, 0.1]),
    st.sampled_from([0.3, 1, 2.5]),
)
def test_beam_conserves_energy(mua, mus, g, n, roulette, voxel_mm):
    labels = np.random.default_rng(0).choice(3, (9, 7, 8), p=[0.05, 0.5, 0.45])
    labels[4, 3, 0] = 1
    medium = Medium.from_table(labels, [(mua, mus, g, n), CUBE], voxel_mm=voxel_mm)
    start = voxel_mm * np.array([4.5, 3.5, 0])
    beam = MonteCarlo(800, roulette=roulette, max_ns=0.2).beam(medium, start, (0.3, 0.1, 1))
    assert beam.energy.sum() == pytest.approx(1, abs=1e-5)
    in_voxels = (beam.fluence * medium.mua[labels]).sum() * voxel_mm**3
    assert in_voxels == pytest.approx(beam.absorbed.sum().item(), rel=1e-4)


@pytest.mark.parametrize("mua", [0, 0.1, 3])
def test_beam_without_scattering_follows_beer_lambert(mua):
    medium = Medium.from_table(np.ones((3, 3, 4)), [(mua, 0, 0, 1)], voxel_mm=2)
    beam = MonteCarlo(800, roulette=0).beam(medium, (3, 3, 0), DOWN)
    paths = -np.diff(np.exp(-mua * 2 * np.arange(5))) / mua if mua else np.full(4, 2)
    assert 8 * beam.fluence.values[1, 1] == pytest.approx(paths, rel=2e-3)


def test_beam_roulette_and_similarity_match_exact_transport():
    medium = Medium.from_table(np.ones((60, 60, 30)), [(0.05, 10, 0.9, 1.37)])
    exact, with_roulette, similar = (
        MonteCarlo(200_000, **options).beam(medium, (30, 30, 0), DOWN).fluence[:, :, 6:].sum()
        for options in ({"roulette": 0}, {"roulette": 0.1}, {"similarity": True})
    )
    assert with_roulette == pytest.approx(exact.item(), rel=0.04)
    assert similar != exact and similar == pytest.approx(exact.item(), rel=0.15)


def test_beam_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr("dotkit.light.monte_carlo.engine.MAX_BATCH_SIZE", 300)
    medium, engine, results = Medium.from_table(build_cube(), [CUBE]), MonteCarlo(8000), []
    for threads, seed in ("1", 0), ("3", 0), ("3", 1):
        monkeypatch.setenv("DOTKIT_THREADS", threads)
        results.append(replace(engine, seed=seed).beam(medium, (29, 29, 0), DOWN))
    assert results[0].identical(results[1]) and not results[0].equals(results[2])
    assert results[0].energy.sum() == pytest.approx(1)


def test_propagate_photons_is_vectorised():
    step = njit(fastmath=photon_physics.FAST_MATH, error_model="numpy")(
        voxel_transport.propagate_photons.py_func
    )
    step.compile("(float32[::1], int32, int32, float32, float32, boolean)")
    assert re.search(r"sqrt\.(nx)?v\d+f32", step.inspect_llvm(step.signatures[0]))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: MonteCarlo(10), "photons must be .*, got 10"),
        (lambda: MonteCarlo(seed=-1), "seed"),
        (lambda: MonteCarlo(max_ns=5e-9), "max_ns must be"),
        (
            lambda: Medium.from_table(build_cube(), [(-0.1, 1, 0, 1.4)]),
            "mua of label 1 must be .*, got -0.1",
        ),
        (lambda: Medium.from_table(build_cube() / 2, [CUBE]), "integers"),
        (
            lambda: MonteCarlo().beam(Medium.from_table(build_cube(9), [CUBE]), (9, 9, 0), DOWN),
            "no optical properties: 2",
        ),
        (
            lambda: MonteCarlo().beam(Medium.from_table(build_cube(), [CUBE]), (9, 9, -1), DOWN),
            "in air",
        ),
    ],
)
def test_monte_carlo_invalid_input_raises(make, cause):
    with pytest.raises(dk.InputError, match=cause):
        make()
