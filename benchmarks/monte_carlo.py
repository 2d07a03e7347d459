"""MCX's cube60b and colin27 benchmarks, at equal physics: 5 ns, Fresnel boundaries, no roulette.

pmcxcl runs on the same cores through PoCL. The two sides launch different numbers of photons, so
times are scaled to dotkit's number.
"""

import ctypes
import os
import sys
from functools import partial

import numpy as np

import dotkit as dk
from benchmarks.harness import Benchmark, get_data_directory

HEAD = [
    (0.019, 7.8182, 0.89, 1.37),
    (0.019, 7.8182, 0.89, 1.37),
    (0.0004, 0.009, 0.89, 1.37),
    (0.02, 9, 0.89, 1.37),
    (0.08, 40.9, 0.84, 1.37),
    (0, 0, 0, 1),
]
PHOTONS = {"cube": (2_000_000, 120_000), "head": (800_000, 24_000)}
RING_MM = (29, 31)


def build_task(name):
    """The medium, and the beam's position and direction."""
    if name == "cube":
        labels = np.ones((60, 60, 60), np.uint8)
        return dk.light.Medium.from_table(labels, [(0.005, 1, 0.01, 1.37)]), (29, 29, 0), (0, 0, 1)
    with np.load(get_data_directory() / "fnirs/gpl/atlas/colin27_head.npz") as archive:
        medium = dk.light.Medium.from_table(archive["labels"], HEAD)
    direction = np.array([0.1636, 0.4569, -0.8743])
    return medium, (75, 67.38, 167.5), direction / np.linalg.norm(direction)


def prepare_dotkit(name):
    medium, position, direction = build_task(name)
    dk.light.MonteCarlo(800).beam(medium, position, direction)  # Compiles.
    engine = dk.light.MonteCarlo(PHOTONS[name][0], max_ns=5, roulette=0)
    return lambda: (engine.photons, float(engine.beam(medium, position, direction).absorbed.sum()))


def prepare_with_threads(count):
    os.environ["DOTKIT_THREADS"] = str(count)
    return prepare_dotkit("head")


def prepare_pmcxcl(name):
    from dotkit.light.monte_carlo.batching import VoxelBeam

    ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    import pmcxcl

    medium, position, direction = build_task(name)
    beam = VoxelBeam.from_positions(medium, np.array([position]), np.array(direction))
    settings = dk.light.MCX(max_ns=5).settings(beam, 0) | {"vol": np.asfortranarray(medium.labels)}
    pmcxcl.run(settings | {"nphoton": 100})  # Compiles.

    def run_simulation():
        statistics = pmcxcl.run(settings | {"nphoton": PHOTONS[name][1]})["stat"]
        return PHOTONS[name][1], statistics["energyabs"] / statistics["energytot"]

    return run_simulation


def compare_absorption(dotkit_result, peer_result):
    return {
        "absorbed": dotkit_result[1],
        "peer_absorbed": peer_result[1],
        "photons": dotkit_result[0],
    }


def prepare_variance_at_30_mm(photons, **options):
    """Returns the work done as the reciprocal of the relative variance of fluence at 30 mm."""
    medium, position, direction = build_task("head")
    centres = np.ogrid[tuple(map(slice, medium.labels.shape))]
    radius = np.sqrt(sum((c + 0.5 - p) ** 2 for c, p in zip(centres, position, strict=True)))
    shell = (radius >= RING_MM[0]) & (radius < RING_MM[1]) & np.isin(medium.labels, (1, 2, 3, 4))
    dk.light.MonteCarlo(800).beam(medium, position, direction)
    engine = dk.light.MonteCarlo(photons, max_ns=5, **options)

    def run_simulation():
        beam = engine.beam(medium, position, direction)
        mean, error = beam.fluence.values[shell], beam.fluence_error.values[shell]
        return mean.mean(), np.sum(error.astype(float) ** 2)

    return run_simulation


BENCHMARKS = [
    *(
        Benchmark(
            f"mc-{name}",
            "pmcxcl on PoCL",
            partial(prepare_dotkit, name),
            partial(prepare_pmcxcl, name),
            compare_absorption,
            work=lambda result: result[0],
        )
        for name in PHOTONS
    ),
    Benchmark(
        "mc-threads",
        "dotkit on one thread",
        partial(prepare_with_threads, 2),
        partial(prepare_with_threads, 1),
        lambda dotkit_result, peer_result: {
            "identical": dotkit_result == peer_result,
            "note": "compare the wall times",
        },
    ),
    Benchmark(
        "mc-roulette",
        "dotkit without roulette",
        partial(prepare_variance_at_30_mm, 1_000_000),
        partial(prepare_variance_at_30_mm, 500_000, roulette=0),
        lambda dotkit_result, peer_result: {
            "fluence_ratio": float(dotkit_result[0] / peer_result[0]),
            "note": "time to equal variance in the voxels 30 mm from the beam, on colin27",
        },
        work=lambda result: 1 / result[1],
    ),
]
