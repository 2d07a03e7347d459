"""Single steps of the solvers, and longer jobs."""

from functools import partial

import numpy as np

from benchmarks.harness import get_data_directory
from benchmarks.interfaces.timing import print_header, print_row, time_call


def benchmark_solvers(*_: list[str]) -> None:
    import dotkit as dk
    from dotkit.inverse.maximum_entropy.cmem import build_mesh
    from tests.inverse.reference import reference_case

    print_header("Step", "Time")

    def print_timing(name, call, per=1) -> None:
        call()
        print_row(name, np.median([time_call(call) for _ in range(3)]) / per)

    def run_original_mem() -> None:
        build_mesh.cache_clear()
        dk.inverse.mem(*case.inputs, **case.intervals, variant="original")

    case = reference_case(get_data_directory(), "superficial")
    print_timing("original MEM, reference case, uncached mesh, a sample", run_original_mem, 81)

    head = dk.geometry.atlas()
    probe, factors = dk.geometry.high_density(head, "96x92"), np.random.default_rng()
    optics = dk.light.tissue_properties(probe.wavelengths)

    def compute_sensitivity():
        changed = optics.assign(mua=optics.mua * factors.uniform(0.999, 1.001))
        return dk.light.sensitivity(head, probe, properties=changed)

    print_timing("188-optode cortical sensitivity, two wavelengths", compute_sensitivity)
    nearest = np.sort(np.argsort(probe.distances.values)[:1200])
    matrix = compute_sensitivity()[1, nearest]
    noise = dk.fnirs.band_pass(dk.fnirs.physiological_noise(probe, 300, 2), (0.01, 0.1))
    data = noise[nearest, 1, 200:401].assign_coords(time=np.arange(-60, 40.1, 0.5))
    positions = head.cortex.vertices[matrix.vertex]
    patch = np.linalg.norm(positions - positions[matrix.values.sum(axis=0).argmax()], axis=1) < 9
    data = data + 0.01 * np.outer(matrix.values @ patch, dk.response.to_events(data.time, 0, 20))
    for variant in ("default", "original"):
        options = {"window": (0, 40), "variant": variant}
        call = partial(dk.inverse.mem, matrix, data, head.cortex, **options)
        print_timing(f"{variant} MEM, 1,200 channels, a sample", call, 81)
    study = time_call(lambda: dk.meg.measure_study(dk.meg.simulate_study()))
    print_row("MEG study, simulated and measured", study)
