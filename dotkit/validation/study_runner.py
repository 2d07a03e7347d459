"""Simulation studies: many sources scored for several inverse methods, with checkpoints."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import xarray as xr

from dotkit.core.batch_runner import WorkerError, run_batch
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_positive
from dotkit.geometry import Surface
from dotkit.validation import source_patches
from dotkit.validation.checkpoints import Checkpoints
from dotkit.validation.inverse_methods import PAPER_METHODS, Method
from dotkit.validation.simulation_setup import Bench
from dotkit.validation.study_worker import GENERATOR_COORDS, Plan, SeedRunner


def study(
    bench: Bench,
    methods: Sequence[Method] = PAPER_METHODS,
    *,
    seeds: xr.DataArray | Sequence[int] | None = None,
    extents: Sequence[int] = (3, 5, 7, 9),
    snrs: Sequence[float] = (1, 2, 3, 5),
    shape: source_patches.Shape = "disc",
    together: int = 1,
    snr_ratio: float | None = None,
    seed: int = 0,
    folder: PathLike | None = None,
    jobs: int | None = None,
) -> xr.Dataset:
    """Simulate every seed, extent and SNR, and score every method on each simulation.

    The defaults are the 4,000 simulations of Cai et al. (2022). The result is the same in one
    process, in several, and on the cluster of an active ``dask.distributed.Client``.

    Parameters
    ----------
    bench
        The setup, from `build_bench`.
    methods
        The methods to score. By default, the paper's five.
    seeds
        The vertices that generators grow from. By default, `seeds` with the paper's counts.
    extents, shape
        As for `generator`.
    snrs
        As for `simulate`, at the last wavelength, which is the one scored.
    together
        The number of simultaneous generators, 1 to 8. The others are placed at random under the
        array, at a similar depth.
    snr_ratio
        If given, all wavelengths are solved, the others at an SNR lower by this factor, and
        ``ratio_error`` is scored. Otherwise only the last wavelength is solved.
    seed
        Random seed of the noise, the shapes and the additional generators.
    folder
        Directory for a checkpoint of each finished seed. The same call resumes from them.
    jobs
        The number of worker processes.

    Returns
    -------
    xarray.Dataset
        The metrics over ``method, weights, seed, extent, snr``; NaN for weights that a method was
        not run with.

    References
    ----------
    Cai et al. (2022), Scientific Reports 12:2316.

    Examples
    --------
    >>> from dotkit import validation
    >>> bench = validation.build_bench()
    >>> seeds = validation.seeds(bench, {"superficial": 2})
    >>> methods = [validation.Method("minimum_norm")]
    >>> result = validation.study(bench, methods, seeds=seeds, extents=[5], snrs=[5], jobs=1)
    >>> result["auc"].dims
    ('method', 'weights', 'seed', 'extent', 'snr')
    """
    require_choice("shape", shape, source_patches.SHAPES)
    require_choice("together", together, range(1, 9))
    if snr_ratio is not None:
        require_positive("snr_ratio", snr_ratio)
    if seeds is None:
        seeds = source_patches.seeds(bench)
    elif not isinstance(seeds, xr.DataArray):
        seeds = xr.DataArray(list(seeds), {"seed": list(seeds)})
    vertices = seeds.values.tolist()
    axes = {"methods": methods, "seeds": vertices, "extents": extents, "snrs": snrs}
    for name, values in axes.items():
        if not 0 < len(set(values)) == len(values):
            raise InputError(f"{name} must be non-empty and unique, got [{format_list(values)}].")
    bench.places(seeds.values)
    plan = Plan(
        tuple(methods),
        tuple(map(int, extents)),
        tuple(map(float, snrs)),
        shape,
        together,
        snr_ratio,
        seed,
    )

    checkpoints = None if folder is None else Checkpoints(Path(folder).expanduser(), bench, plan)
    scores = {} if checkpoints is None else checkpoints.load_scores(vertices)
    pending = [vertex for vertex in vertices if vertex not in scores]
    if jobs != 1:
        # The bench is pickled for each worker, so the cortex's display geometry is dropped.
        bench = replace(bench, cortex=Surface(bench.cortex.vertices, bench.cortex.faces))
    failures = {}
    with closing(run_batch(SeedRunner(bench, plan), pending, "Seeds", jobs=jobs)) as outcomes:
        for index, outcome in outcomes:
            if isinstance(outcome, WorkerError):
                failures[pending[index]] = outcome
                continue
            scores[pending[index]] = outcome
            if checkpoints is not None:
                checkpoints.save_scores(pending[index], outcome)
    if failures:
        raise WorkerError(f"Seed {format_list(failures)}: {next(iter(failures.values()))}")
    result = xr.concat(
        [scores[vertex] for vertex in vertices], "seed", coords=list(GENERATOR_COORDS)
    )
    result = result.assign_coords(seed=vertices).assign_coords(seeds.coords)
    settings = asdict(plan) | {"methods": [str(method) for method in methods]}
    return add_provenance(
        result.transpose("method", "weights", "seed", ...), "study", simulated=True, **settings
    )
