"""The figures of docs/decoding.md, which have no peer: python -m benchmarks.decoding [PART...]."""

import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd

import dotkit as dk
from benchmarks.harness import get_data_directory
from tests.decoding.factories import split_tapping_run


def compute_scores(simulator, pipeline, tasks=("sides", "rings", "wedges")):
    """Within and between three subjects, each with two sittings of three runs."""
    row = {}
    for task in tasks:
        runs = dk.decoding.shared_view(simulator.study(task, pipeline=pipeline))
        design = dk.decoding.DESIGNS[task]
        if pipeline.causal:  # Its filters move the response, so a fourth person sets the lag.
            pilot = [pipeline.run(simulator.recording(task, 4, run=run)) for run in (1, 2)]
            row[f"{task} lag"] = dk.decoding.search_lag(pilot, design).best_lag
            design = design.at_lag(row[f"{task} lag"])
        result = dk.decoding.pairings(runs, design)
        name, within = "auc" if task == "sides" else "error", _is_same_subject(result)
        for label, among in (("within", within), ("between", ~within)):
            row[f"{task} {label}"] = result[name].where(among).mean(["train", "test"]).values
        row[f"{task} null"] = result["null"].mean().item()
        row[f"{task} largest p"] = dk.decoding.summary(result)["p_value"].max()
        if task == "wedges":
            errors = result["error_by_position"].where(within).mean(["train", "test"])
            row["upper, lower"] = [errors[1:18].mean(), errors[19:].mean()]
        if task != "rings":
            subject_scores = result[name].where(within).groupby("train_subject").mean(...)
            row[f"{task} by subject"] = subject_scores.values
        if task == "sides":
            row["sides accuracy"] = result["accuracy"].where(within).mean().item()
    return {key: np.round(value, 3).tolist() for key, value in row.items()}


def _is_same_subject(result):
    return result["train_subject"] == result["test_subject"]


def report_simulated():
    dense = dk.decoding.Simulator()
    for label, simulator, options in [
        ("weighted", dense, {}),
        ("weighted, 20 mm", replace(dense, array="20 mm"), {}),
        ("weighted, 30 mm", replace(dense, array="30 mm"), {}),
        ("unweighted", dense, {"weighted": False}),
        ("unweighted, 30 mm", replace(dense, array="30 mm"), {"weighted": False}),
        ("channels", dense, {"on": "channels"}),
    ]:
        print(label, compute_scores(simulator, simulator.pipeline(**options)), flush=True)


def report_causal():
    simulator = dk.decoding.Simulator()
    print("weighted, causal", compute_scores(simulator, simulator.pipeline(causal=True)))


def report_as_published():
    """The paper's settings, in voxels, at the fixed noise and below it."""
    for noise in (1, 0.25, 0.1):
        simulator = dk.decoding.Simulator(noise=noise)
        sensitivity = dk.light.sensitivity(
            dk.geometry.atlas(), simulator.probe, on="voxels", voxel_mm=3
        )
        print(noise, compute_scores(simulator, dk.decoding.Pipeline(sensitivity)), flush=True)


def report_false_positives():
    """How often each null finds p ≤ 0.05 in pairs of runs that hold only noise."""
    simulator, design = dk.decoding.Simulator("30 mm"), dk.decoding.DESIGNS["wedges"]
    pipeline, events = simulator.pipeline(), simulator.recording("wedges").events
    runs = [
        pipeline.run(replace(simulator.recording("rest", run=run), events=events))
        for run in range(2, 32)
    ]
    for variant in ("default", "original"):
        p = dk.decoding.pairings(runs, design, variant=variant, permutations=99)["p_value"]
        print(variant, ((p <= 0.05).sum() / p.count()).item())


def report_real():
    halves, head = split_tapping_run(get_data_directory()), dk.geometry.atlas()
    probe = dk.geometry.register(halves[0].probe, head)
    for on in ("channels", "cortex", "voxels"):
        sensitivity = None if on == "channels" else dk.light.sensitivity(head, probe, on=on)
        for causal in (False, True):
            pipeline = dk.decoding.Pipeline(sensitivity, head.cortex, causal=causal)
            runs = dk.decoding.shared_view([pipeline.run(half) for half in halves])
            result = dk.decoding.pairings(runs, dk.decoding.Design(), permutations=999)
            first = result.sel(train="first half", test="second half").squeeze()
            means = {name: first[name].mean().item() for name in first.data_vars}
            print(on, "causal" if causal else "", pd.Series(means).round(3).to_dict())


def report_speed():
    """All pairings of 18 runs, and a causal frame. Only the sizes matter, so frames are random."""
    design, rng = dk.decoding.DESIGNS["wedges"], np.random.default_rng(0)
    for array, on in (("24x28", "cortex"), ("96x92", "cortex"), ("24x28", "voxels")):
        simulator = dk.decoding.Simulator(array)
        pipeline, recording = simulator.pipeline(on, weighted=False), simulator.recording("wedges")
        template = pipeline.run(recording)
        frames = (rng.random(template.frames.shape, np.float32) for _ in range(18))
        runs = [
            dk.decoding.Run(template.frames.copy(data=values), template.events) for values in frames
        ]
        start = time.process_time()
        dk.decoding.pairings(runs, design)
        print(array, template, f"pairings: {time.process_time() - start:.2f} CPU s", flush=True)
        del runs
        stream, times = dk.decoding.Stream(pipeline, recording, design), []
        for frame in recording.data[..., :300].transpose("time", ...):
            start = time.process_time()
            stream.push(frame)
            times.append(1000 * (time.process_time() - start))
        print("frame, median and 99th percentile, CPU ms:", np.percentile(times, [50, 99]))


if __name__ == "__main__":
    parts = {
        name.removeprefix("report_"): function
        for name, function in globals().items()
        if name.startswith("report_")
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
