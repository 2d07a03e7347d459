"""Recordings, their statistics, and the way to the cortex."""

import numpy as np
import pandas as pd
import xarray as xr

import dotkit as dk
from benchmarks.scaling.timer import UniquePath


def simulate_recording(size: int, noise=None):
    noise = noise or dk.fnirs.physiological_noise
    probe = dk.geometry.grid(dk.geometry.atlas(), "Cz", rows=5, columns=8, spacing=27)
    events = pd.DataFrame({"onset": np.arange(30, 600 * size - 40, 33.0), "duration": 12})
    events["trial_type"] = np.resize(["left", "right"], len(events))
    return dk.fnirs.Recording(np.exp(-noise(probe, 600 * size, 10, seed=5)), probe, events)


def time_recordings(timed, size):
    """10 minutes, then 100, of 88 channels at 10 Hz."""
    f, directory = dk.fnirs, timed.directory
    timed.time_unscaled(f.example, 3)
    timed.time_unscaled(f.example_truth)
    recording = simulate_recording(
        size, lambda *args, **seed: timed(f.physiological_noise, *args, **seed)
    )
    timed(f.write_snirf, recording, directory / "a.snirf", overwrite=True)
    for reader in (f.read, f.read_runs):
        timed(reader, directory / "a.snirf")
    recording.events.to_csv(directory / "events.csv", index=False)
    timed(f.read_events, directory / "events.csv")
    timed(f.from_mne, timed(f.to_mne, recording))
    for function in (f.summary, f.channel_quality, f.signal_quality):
        timed(function, recording)
    timed(f.neighbour_order, recording.distances)

    density = timed(f.optical_density, recording.data)
    measures = f.scalp_coupling_index, f.peak_power, f.pulse_snr, f.gvtd, f.detect_motion
    for function in (*measures, f.tddr, f.spline_correction, f.wavelet_correction):
        timed(function, density)
    timed(f.correct_motion, density, "tddr")
    timed(f.band_pass, density, (0.02, 0.3))
    timed(f.resample, density, 7)
    timed(f.regress_out, density, density.mean("channel"))
    timed(f.regress_short_channels, density, recording.distances < 15)
    clean = timed(f.preprocess, recording)
    timed(f.block_average, clean)
    timed(f.trial_noise, timed(f.epochs, clean))

    haemoglobin = timed(f.haemoglobin, f.preprocess(recording, band=None, short_distance=None))
    time = haemoglobin.data.time.values
    timed(dk.response.to_events, time, recording.events.onset, 12)
    timed(dk.response.convolution_matrix, 300 * size, 2, note="300 samples, then 3,000")
    design = timed(f.design_matrix, time, recording.events)
    timed(f.fit_glm, haemoglobin.data, design, robust=False, note="not robust")
    fit = timed(f.glm, haemoglobin)
    timed(f.f_test, fit)
    timed(f.contrast, fit, {"left": 1, "right": -1})


def time_groups(timed, size):
    """12 subjects, then 120, at 2,000 vertices."""
    f, directory, rng = dk.fnirs, timed.directory, np.random.default_rng(6)
    haemoglobin = f.haemoglobin(f.preprocess(simulate_recording(1), band=None, short_distance=None))
    run = f.contrast(f.glm(haemoglobin, order=0), "left")
    timed(f.average_runs, [run] * 3 * size, note="3 runs, then 30")
    coords = {"chromo": ["HbO", "HbR"], "vertex": np.arange(2000)}
    maps = {f"sub-{k}": xr.DataArray(rng.normal(size=(2, 2000)), coords) for k in range(12 * size)}
    effects = timed(f.stack, maps)
    timed(f.fdr, np.exp(-abs(effects)))
    timed(f.group_test, effects)
    regions = {f"region {k}": range(100 * k, 100 * k + 100) for k in range(20)}
    timed(f.roi_means, effects, regions)
    timed(f.roi_table, effects, regions)
    timed(f.to_table, effects.to_dataset(name="effect"))
    timed(
        f.write_table, effects.to_dataset(name="effect"), directory / "effects.csv", overwrite=True
    )
    for name in maps:
        (directory / name / "nirs").mkdir(parents=True)
        (directory / name / "nirs" / f"{name}_task-tap_nirs.snirf").touch()
    timed(f.find_bids, directory)
    timed(f.recordings_at, directory)


def time_workflow(timed, size):
    """10 minutes, then 100, of 88 channels at 10 Hz. The sensitivity is cached after one call."""
    recording = simulate_recording(size)
    prepared = timed(dk.workflow.prepare, recording)
    image = timed(dk.workflow.reconstruct, prepared)
    timed(dk.workflow.cortical_glm, recording)
    timed(dk.workflow.channel_glm, recording)
    timed(dk.fnirs.run_preprocessing, recording, dk.fnirs.PREPROCESSING_PRESETS["tripathy2021"])
    if size == 1:  # An average is the same size however long the recording.
        timed(dk.workflow.peaks, image)
        config = timed(dk.workflow.read_config, image)
        timed(dk.workflow.write_config, config, timed.directory / "config.json", overwrite=True)
        for name in dk.workflow.EXPORT_FORMATS:
            directory = UniquePath(timed.directory / name)
            timed(dk.workflow.export, image, prepared.head, directory, [name], note=name)


TOPICS = [time_recordings, time_groups, time_workflow]
