"""The cMEM reference cases of the authors' program, converted to dotkit's inputs."""

from types import SimpleNamespace

import numpy as np
import xarray as xr

import dotkit as dk


def reference_case(data, name):
    with np.load(data / "mem" / f"cmem_{name}.npz") as file:
        case = SimpleNamespace(**file)
    channels = [f"S{source + 1}D{detector + 1}" for source, detector in case.channels]
    # Some edges at the border belong to no face; a degenerate triangle represents each edge.
    cortex = dk.geometry.Surface(case.vertices, case.edges[:, [0, 1, 1]])
    coords = {"channel": channels, "vertex": np.arange(len(case.vertices))}
    sensitivity = xr.DataArray(case.sensitivity, coords)
    changes = xr.DataArray(case.data, {"channel": channels, "time": case.times})
    case.inputs = (sensitivity, changes, cortex)
    case.intervals = {
        "baseline": tuple(case.times[case.baseline_mask][[0, -1]]),
        "window": tuple(case.times[case.window_mask][[0, -1]]),
    }
    return case
