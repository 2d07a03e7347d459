"""Tikhonov inversion and smoothing of a high-density problem, against neurodot-py."""

import numpy as np

from benchmarks.harness import Benchmark, Run
from tests.inverse.neurodot_reference import (
    LAMBDA1,
    LAMBDA2,
    prepare_neurodot,
    simulate_voxel_problem,
)

CHANNEL_COUNT, GRID_SHAPE, FRAME_COUNT = 1200, (50, 40, 30), 400
SMOOTHING_MM = 3.0


def prepare_dotkit() -> Run:
    import dotkit as dk

    options = {"lambda1": LAMBDA1, "lambda2": LAMBDA2, "smoothing": SMOOTHING_MM}
    dk.inverse.tikhonov(*simulate_voxel_problem(300, (8, 8, 8), 2), **options)
    inputs = simulate_voxel_problem(CHANNEL_COUNT, GRID_SHAPE, FRAME_COUNT)
    return lambda: dk.inverse.tikhonov(*inputs, **options).absorption.values


def prepare_peer() -> Run:
    inputs = simulate_voxel_problem(CHANNEL_COUNT, GRID_SHAPE, FRAME_COUNT)
    return prepare_neurodot(*inputs, SMOOTHING_MM)


def _compare_images(actual, reference):
    return {"relative_difference": np.linalg.norm(actual - reference) / np.linalg.norm(reference)}


BENCHMARKS = [
    Benchmark("tikhonov-hd", "neurodot-py", prepare_dotkit, prepare_peer, _compare_images)
]
