"""Small runs with a known answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

import dotkit as dk

BLOCKS, WEDGES = dk.decoding.DESIGNS["sides"], dk.decoding.DESIGNS["wedges"]
FEATURE_COUNT = np.arange(60)


def _build_run(signal, events, seed, noise):
    values = signal + noise * np.random.default_rng(seed).standard_normal(signal.shape)
    frames = xr.DataArray(values, {"time": np.arange(len(values)), "vertex": FEATURE_COUNT})
    return dk.decoding.Run(frames, pd.DataFrame(events), f"run {seed}", f"P{seed // 2}")


def simulate_blocks(seed, noise=0.3, size=1.0):
    """Two patterns, which peak 12 s after each onset."""
    labels = np.random.default_rng(seed).permutation(["left", "right"] * 6)
    onsets, time = 10 + 34 * np.arange(12), np.arange(430)
    time_courses = np.exp(-((time[:, None] - onsets - 12) ** 2) / 18)
    patterns = np.array([2 * (label == "left") == FEATURE_COUNT // 15 for label in labels])
    events = {"onset": onsets, "duration": 10, "trial_type": labels}
    return _build_run(size * time_courses @ patterns, events, seed, noise)


def simulate_sweep(seed, noise=0.3, size=1.0):
    """A bump that follows the wedge by 6 s. Odd seeds turn the other way."""
    turn = 10 * (-1) ** seed
    angles = np.radians(turn * (np.arange(160)[:, None] - 6) - 6 * FEATURE_COUNT)
    steps = np.arange(144)
    events = {"onset": steps, "duration": 1, "trial_type": turn * steps % 360}
    return _build_run(size * np.exp(4 * (np.cos(angles) - 1)), events, seed, noise)


def split_tapping_run(data_directory, duration=15.0):
    """Return the halves of DOT-HUB's finger-tapping run, split before any preprocessing.

    The file gives no durations; its block average starts to fall at 15 s.
    """
    recording = dk.fnirs.read(data_directory / "fnirs/gpl/motor/uNTS_FingerTap_Subj01.nirs")
    events = recording.events.assign(duration=duration, trial_type="tapping")
    middle = events["onset"].iloc[len(events) // 2] - 2
    return [
        replace(recording, data=recording.data.sel(time=times), events=events[mask], name=name)
        for name, times, mask in (
            ("first half", slice(None, middle), events["onset"] < middle),
            ("second half", slice(middle + 1e-6, None), events["onset"] > middle),
        )
    ]
