"""Small recordings and files with known contents."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

import dotkit as dk

SOURCES = np.array([[0.0, 0, 5], [60, 0, 5]])
DETECTORS = np.array([[30.0, 0, 5], [60, 25, 5], [0, 8, 5]])
LANDMARKS = np.array(
    [[0.0, 90, -40], [0, -110, -30], [80, -20, -45], [-80, -20, -45], [0, -10, 99]]
)
# Source, detector and wavelength of each column.
COLUMNS = [(s, d, w) for w in (1, 2) for s, d in [(1, 1), (1, 3), (2, 1), (2, 2)]]
CHANNELS, DISTANCES = ["S1D1", "S1D3", "S2D1", "S2D2"], [30, 8, 30, 25]
TIME = np.arange(40) / 4
VALUES = 1 + np.arange(8) + 0.01 * np.sin(TIME)[:, None]
EXPECTED = VALUES.T.reshape(2, 4, -1).swapaxes(0, 1)
LIST = ("data1/measurementList",)


def build_measurement_list(columns=COLUMNS, block="data1", first=1, **fields):
    return {
        f"{block}/measurementList{k}/{name}": value
        for k, (s, d, w) in enumerate(columns, first)
        for name, value in (
            {"sourceIndex": s, "detectorIndex": d, "wavelengthIndex": w, "dataType": 1} | fields
        ).items()
    }


def write_snirf_file(directory, changes=None, *, without=(), entries=("nirs",)):
    """A valid file, less the entries that start with any of ``without``, then changed."""
    tree = {
        "metaDataTags/LengthUnit": "mm",
        "metaDataTags/TimeUnit": "s",
        "data1/dataTimeSeries": VALUES,
        "data1/time": TIME,
        **build_measurement_list(),
        "probe/wavelengths": [760.0, 850.0],
        "probe/sourcePos3D": SOURCES,
        "probe/detectorPos3D": DETECTORS,
        "probe/landmarkPos3D": np.c_[LANDMARKS, 1:6],
        "probe/landmarkLabels": ["Nz", "Iz", "Ar", "Al", "CZ"],
        "stim1/name": "tap",
        "stim1/data": [[2.0, 1, 1], [6, 1, 1]],
        "aux1/name": "pulse",
        "aux1/dataTimeSeries": TIME[:, None] ** 2,
        "aux1/time": TIME,
    }
    tree = {name: value for name, value in tree.items() if not name.startswith(without)}
    path = directory / "synthetic.snirf"
    with h5py.File(path, "w") as file:
        file["formatVersion"] = "1.1"
        for entry in entries:
            for name, value in (tree | (changes or {})).items():
                if value is not None:
                    file[f"{entry}/{name}"] = value
    return path


def build_nirs_variables(probe=None, **changes):
    marks = np.zeros((len(TIME), 1))
    marks[[8, 24]] = 1
    layout = {
        "Lambda": [760.0, 850.0],
        "SrcPos": SOURCES,
        "DetPos": DETECTORS,
        "MeasList": np.insert(COLUMNS, 2, 1, axis=1).astype(float),
        "SpatialUnit": "mm",
    }
    layout = {name: value for name, value in (layout | (probe or {})).items() if value is not None}
    variables = {"d": VALUES, "t": TIME[:, None], "s": marks, "SD": layout} | changes
    return {name: value for name, value in variables.items() if value is not None}


def write_nirs_file(directory, probe=None, *, compress=True, **changes):
    path = directory / "synthetic.nirs"
    savemat(path, build_nirs_variables(probe, **changes), appendmat=False, do_compression=compress)
    return path


def read_with_warning(path, message, **options):
    with pytest.warns(dk.DataWarning, match=message):
        return dk.fnirs.read(path, **options)


def assert_matches_factory(recording, *, positions=True):
    assert list(recording.data.channel) == CHANNELS
    assert list(recording.data.wavelength) == [760, 850]
    np.testing.assert_allclose(recording.data, EXPECTED)
    np.testing.assert_allclose(recording.data.time, TIME)
    np.testing.assert_allclose(recording.events.onset, [2, 6])
    np.testing.assert_allclose(recording.distances, DISTANCES if positions else np.nan)


def make_recording(duration=400, rate=5.0, onsets=(50, 130, 210, 290), seed=0):
    """Intensities with 1% of white noise on the probe of the files."""
    probe = dk.geometry.Probe(
        dict(zip(["S1", "S2"], SOURCES, strict=True)),
        dict(zip(["D1", "D2", "D3"], DETECTORS, strict=True)),
        [(name[:2], name[2:]) for name in CHANNELS],
        (760, 850),
    )
    time = np.arange(round(duration * rate)) / rate
    values = np.random.default_rng(seed).normal(1, 0.01, (4, 2, len(time)))
    data = xr.DataArray(values, {"channel": CHANNELS, "wavelength": [760.0, 850.0], "time": time})
    return dk.fnirs.Recording(data, probe, pd.DataFrame({"onset": onsets}), name="synthetic.snirf")


def make_series(values, time):
    return xr.DataArray(values, {"time": time}, ("channel", "time")[-np.ndim(values) :])
