"""Fluence fields on the atlas at 850 nm, each out to 45 mm from its optode.

Both sides' readings are compared with a tightly converged finite-volume solution on one wide
crop, at channels of up to 40 mm.
"""

import contextlib
import io
import itertools
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import sparse

import dotkit as dk
from benchmarks.harness import Benchmark
from dotkit.light.optode_sources import build_optodes

RADIUS_MM = 45.0
MAX_DISTANCE_MM = 40.0
TASKS = {
    18: (2, {"centre": "C3", "rows": 3, "columns": 6, "spacing": 21}),
    188: (1, {"centre": "POz", "rows": 12, "columns": 16, "spacing": 13}),
}
SAMPLED = np.array([20, 60, 110, 170])  # pyamg solves these, of the 188.
# The quickest of its solvers that leaves its readings within 0.3% of converged.
REDBIRD_SETTINGS = {"method": "cg", "tol": 1e-7, "nthread": 1}
# With one iteration fewer, its readings are 2% off. float32 is a quarter quicker than float64.
PYAMG_TOLERANCE = 1e-4


@cache
def build_task(count):
    head = dk.geometry.atlas()
    probe = dk.geometry.grid(head, short_distance=None, **TASKS[count][1])
    probe = replace(probe, pairs=[p for p in probe.pairs if p[1] in list(probe.detectors)[:92]])
    medium = dk.light.Medium.of(head, dk.light.tissue_properties([850]), 850)
    optodes = replace(build_optodes(head, probe, medium), reach=np.full(count, RADIUS_MM))
    return medium, optodes, len(probe.sources)


def build_single_crop(count):
    """The finite-volume problem with every optode in one crop, which is what the peers solve."""
    from dotkit.light.diffusion.finite_volume import Discretisation

    medium, optodes, _ = build_task(count)
    problem = Discretisation(medium, optodes, TASKS[count][0], 1e-6)
    return problem, *problem.build_crop(np.arange(count))


def prepare_dotkit(count):
    medium, optodes, _ = build_task(count)
    engine = dk.light.Diffusion(TASKS[count][0])
    dk.light.Diffusion(4).fluence(medium, optodes)  # Compiles.
    return lambda: engine.fluence(medium, optodes).readings


def prepare_redbird():
    """The same cells, each cut into six tetrahedra. Making that mesh is not timed."""
    with contextlib.redirect_stdout(io.StringIO()):
        import redbirdpy

    from dotkit.light.diffusion.stencil import average_properties

    medium, optodes, sources = build_task(18)
    problem, corner, box, _ = build_single_crop(18)
    table = np.nan_to_num(np.c_[medium.mua, 1 / np.maximum(medium.musp, 1e-9), medium.n])
    table[0] = 0
    _, means = average_properties(medium.labels, table, 2, corner, box.numbers >= 0)
    kinds, segments = np.unique(means.round(5), axis=0, return_inverse=True)
    edge_paths = [np.eye(3, dtype=int)[list(axes)] for axes in itertools.permutations(range(3))]
    tetrahedra = np.array(
        [np.r_[[[0, 0, 0]], edge_path.cumsum(axis=0)] for edge_path in edge_paths]
    )
    points = (box.indices[:, None, None] + tetrahedra).reshape(-1, 3)
    nodes, elements = np.unique(points, axis=0, return_inverse=True)
    # Redbird moves each optode one transport length along its direction.
    depth = 1 / float(medium.musp[1])
    starts = 2 * (problem.centres - corner + 0.5) - depth * optodes.directions
    configuration = {
        "node": 2.0 * nodes,
        "elem": 1 + elements.reshape(-1, 4),
        "seg": 1 + np.repeat(segments, 6),
        "prop": np.array([[0, 0, 1, 1], *([mua, 1 / path, 0, n] for mua, path, n in kinds)]),
        "srcpos": starts[:sources],
        "srcdir": optodes.directions[:sources],
        "detpos": starts[sources:],
        "detdir": optodes.directions[sources:],
        "omega": 0,
    }

    def run_solver():
        with contextlib.redirect_stdout(io.StringIO()):
            prepared, _ = redbirdpy.meshprep({k: np.copy(v) for k, v in configuration.items()})
            detected = redbirdpy.runforward(prepared, **REDBIRD_SETTINGS)[0]
        readings = np.full((18, 18), np.nan)
        readings[:sources, sources:] = np.real(detected).T / medium.n[1] ** 2
        return readings

    return run_solver


def prepare_pyamg():
    """Ruge-Stüben CG on dotkit's own matrix. Assembly and the hierarchy are not timed."""
    import pyamg

    from dotkit.light.diffusion.stencil import DIAGONAL, FACES

    problem, corner, box, (links, weights) = build_single_crop(188)
    size = len(links)
    entries = -weights[:, :FACES].ravel(), links[:, :FACES].ravel().astype(np.int32)
    starts = FACES * np.arange(size + 1, dtype=np.int32)
    matrix = sparse.csr_array((*entries, starts)) + sparse.diags_array(weights[:, DIAGONAL])
    hierarchy = pyamg.ruge_stuben_solver(
        matrix.tocsr(),
        presmoother=("gauss_seidel", {"sweep": "forward"}),
        postsmoother=("gauss_seidel", {"sweep": "backward"}),
    )
    cells = problem.get_footprint_cells(corner, box)

    def run_solver():
        readings = np.full((188, 188), np.nan)
        for optode in SAMPLED:
            source = np.bincount(cells[optode], problem.weights[optode], size).astype(np.float32)
            field = hierarchy.solve(source, tol=PYAMG_TOLERANCE, accel="cg")
            readings[optode] = np.vecdot(field[cells], problem.weights)
        return readings

    return run_solver


def count_solved_fields(readings):
    return np.isfinite(readings).any(axis=1).sum()


def compare_readings(count, dotkit_readings, peer_readings):
    from dotkit.light.diffusion.finite_volume import Discretisation

    medium, optodes, _ = build_task(count)
    rows = np.flatnonzero(np.isfinite(peer_readings).any(axis=1))
    wide = replace(optodes, reach=np.full(count, 1.5 * RADIUS_MM))
    reference = Discretisation(medium, wide, TASKS[count][0], 1e-5).solve(rows)[1]
    distances = np.linalg.norm(optodes.positions[rows, None] - optodes.positions, axis=2)
    evaluated_mask = (
        (distances > 0) & (distances <= MAX_DISTANCE_MM) & np.isfinite(peer_readings[rows])
    )
    errors = [
        np.abs(readings[rows] / reference - 1)[evaluated_mask]
        for readings in (dotkit_readings, peer_readings)
    ]
    row = {"worst_error": errors[0].max()}
    if count == 18:  # Finite elements are another discretisation, so this is not their error.
        return row | {"peer_median_difference": np.median(errors[1])}
    return row | {
        "peer_worst_error": errors[1].max(),
        "note": f"peer timed on {len(rows)} of {count} fields on one crop, without its set-up",
    }


BENCHMARKS = [
    Benchmark(
        "diffusion-18",
        "redbirdpy",
        partial(prepare_dotkit, 18),
        prepare_redbird,
        partial(compare_readings, 18),
    ),
    Benchmark(
        "diffusion-188",
        "pyamg CG",
        partial(prepare_dotkit, 188),
        prepare_pyamg,
        partial(compare_readings, 188),
        work=count_solved_fields,
    ),
]
