"""Images from channel data, their validation and their decoding."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

import dotkit as dk


def time_inverse(timed, size):
    """100 samples, then 1,000, of 42 channels at two wavelengths."""
    v = dk.validation
    bench = v.build_bench(seed=9)
    region = v.generator(bench, int(v.seeds(bench, {"middle": 1})[0]), 6)
    data = v.simulate(bench, region, 4).data.interp(time=np.linspace(-40, 40, 100 * size))
    inputs = bench.sensitivity, data, bench.cortex
    timed(dk.inverse.mem, *inputs)
    timed(dk.inverse.mem, *inputs, variant="original", note="original")
    timed(dk.inverse.minimum_norm, *inputs)
    image = timed(dk.inverse.tikhonov, *inputs)
    timed(dk.inverse.smooth, image.absorption, sd=4, cortex=bench.cortex)
    timed(dk.spectra.extinction, np.linspace(650, 950, 30 * size))
    timed(dk.spectra.mix, timed(dk.spectra.unmix, image.absorption), [690, 830])
    timed(dk.spectra.unmix_with_covariance, image.absorption, image.absorption**2 + 1)
    timed(dk.save, image, timed.directory / "image.nc", overwrite=True)
    timed(dk.load, timed.directory / "image.nc")


def time_validation(timed, size):
    """8 simulations by two methods, then 80."""
    v = dk.validation
    bench = timed.time_unscaled(v.build_bench, seed=4)
    seeds = timed(v.seeds, bench, {"superficial": size, "middle": size}, seed=2)
    region = timed.time_unscaled(v.generator, bench, int(seeds[0]), 6)
    simulation = timed.time_unscaled(v.simulate, bench, region, 4)
    methods = [v.Method("mem"), v.Method("minimum_norm")]
    image = timed.time_unscaled(v.appraise, bench, simulation, methods[0])
    timed.time_unscaled(v.score, image.absorption, simulation.absorption, bench.cortex)
    study = timed(v.study, bench, methods, seeds=seeds, extents=[4, 6], snrs=[2, 4], jobs=1)
    for function in (v.medians, v.methods_of):
        timed(function, study)
    timed(v.scores_of, study, methods[0])
    timed(v.significance, timed(v.compare, study.sel(snr=4), methods[:1], methods[1:]))
    points = xr.DataArray(np.random.default_rng(1).random((2, 1000 * size)))
    timed(v.trend, *points, note="1,000 points, then 10,000")


def end_to_end(recording, copies: int):
    data, events = recording.data, recording.events
    starts = np.arange(copies) * data.sizes["time"] / recording.rate
    return replace(
        recording,
        data=xr.concat([data.assign_coords(time=data.time + start) for start in starts], "time"),
        events=pd.concat(events.assign(onset=events.onset + start) for start in starts),
    )


def time_decoding(timed, size):
    """One run of the 24x28 array, then ten end to end; 3 runs in a study, then 30."""
    d, design = dk.decoding, dk.decoding.DESIGNS["sides"]
    timed.time_unscaled(d.retinotopy, dk.geometry.atlas().cortex, turn=5)
    timed(d.aperture, "wedges", 40, *np.random.default_rng(1).normal(0, 5, (2, 100_000 * size)))
    simulator = d.Simulator("24x28", seed=7)
    pipeline = timed.time_unscaled(simulator.pipeline)
    first = timed.time_unscaled(simulator.recording, "sides", run=7)
    long = end_to_end(simulator.recording("sides", run=8), size)
    train, test = pipeline.run(first), timed(pipeline.run, long)
    for function in (d.templates, d.samples, d.search_lag):
        timed(function, test, design)
    timed(d.roc, timed(d.decode, train, test, design))
    stream = timed(d.Stream, pipeline, long, design)
    timed.time_unscaled(stream.push, first.data.isel(time=0))
    timed(d.circular_error, *np.random.default_rng(1).uniform(0, 360, (2, 360 * size)))

    runs = timed(simulator.study, "sides", 1, 1, 3 * size, pipeline=pipeline)
    timed(d.shared_view, runs)
    result = timed(d.pairings, runs, design)
    for function in (d.matrix, d.summary):
        timed(function, result)


TOPICS = [time_inverse, time_validation, time_decoding]
