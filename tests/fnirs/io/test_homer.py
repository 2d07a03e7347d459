import h5py
import numpy as np
import pytest
from scipy import sparse

import dotkit as dk
from dotkit.fnirs import read
from tests.fnirs import factories
from tests.fnirs.factories import (
    DETECTORS,
    LANDMARKS,
    SOURCES,
    TIME,
    assert_matches_factory,
    write_nirs_file,
)

FLAT = {"SrcPos": SOURCES * [2, 2, 0], "DetPos": DETECTORS * [2, 2, 0]}
MARKS = factories.build_nirs_variables()["s"]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"compress": False},
        {"t": TIME, "d": factories.VALUES.T, "s": MARKS.T},
        {"s": sparse.csc_array(MARKS)},
        {"s": np.c_[0 * MARKS, MARKS].astype(bool)},
        {"probe": {"MeasList": None}, "ml": factories.build_nirs_variables()["SD"]["MeasList"]},
        {"probe": {"SrcPos": SOURCES / 10, "DetPos": DETECTORS / 10, "SpatialUnit": "cm"}},
        {"probe": {"MeasListAct": np.zeros(8), "notes": {"by": np.array(["a", ""], object)}}},
        {"procResult": {"dc": np.ones((3, 3)) * 1j}},
    ],
)
def test_read_nirs_variants_give_same_recording(tmp_path, changes):
    assert_matches_factory(read(write_nirs_file(tmp_path, **changes)))


@pytest.mark.parametrize("unit", ["mm", None])
def test_read_nirs_mislabelled_centimetres_are_corrected(tmp_path, unit):
    path = write_nirs_file(
        tmp_path, {"SrcPos": SOURCES / 10, "DetPos": DETECTORS / 10, "SpatialUnit": unit}
    )
    with pytest.warns(dk.DataWarning, match="read as cm.*length_unit="):
        assert_matches_factory(read(path))


def test_read_nirs_prefers_3d_positions(tmp_path):
    solid = {"SrcPos": SOURCES, "DetPos": DETECTORS, "Landmarks": LANDMARKS, "SpatialUnit": "mm"}
    labels = np.array(["Nz", "Iz", "Ar", "Al", "Cz"], object)
    fields = {"SrcPos3D": SOURCES, "DetPos3D": DETECTORS}
    fields["Landmarks3D"] = {"pos": LANDMARKS, "labels": labels}
    for recording in (
        read(write_nirs_file(tmp_path, FLAT, SD3D=solid)),
        read(write_nirs_file(tmp_path, FLAT | fields)),
    ):
        assert_matches_factory(recording)
        assert list(recording.probe.landmarks) == ["NAS", "INI", "RPA", "LPA", "Cz"]
        np.testing.assert_array_equal(recording.probe.landmarks["RPA"], LANDMARKS[2])


def test_read_nirs_condition_names_blocks_and_rejected_marks(tmp_path):
    marks = np.zeros((40, 2))
    marks[4:12, 0], marks[20, 1], marks[30, 1] = 1, 1, -1
    path = write_nirs_file(tmp_path, s=marks, CondNames=np.array(["left", "right"], object))
    with pytest.warns(dk.DataWarning, match="1 events are marked as rejected"):
        assert read(path).events.values.tolist() == [[1, 2, 1, "left"], [5, 0, 1, "right"]]


def test_read_nirs_3d_auxiliary_traces(tmp_path):
    aux = np.arange(240.0).reshape(40, 2, 3)
    traces = read(write_nirs_file(tmp_path, aux=aux)).aux
    assert len(traces) == 6
    np.testing.assert_array_equal(traces["aux5"], aux[:, 1, 1])


def test_read_nirs_kind_selects_optical_density(tmp_path):
    path = write_nirs_file(tmp_path, d=factories.VALUES - factories.VALUES.mean(axis=0))
    with pytest.raises(dk.InputError, match="may not be raw intensities"):
        dk.fnirs.preprocess(read(path), band=None)
    assert dk.fnirs.preprocess(read(path, kind="optical_density"), band=None).dropped.empty


def test_read_nirs_matlab_v7_3(tmp_path):
    def write_variable(group, name, value):
        if isinstance(value, dict):
            for field, item in value.items():
                write_variable(group.require_group(name), field, item)
        elif isinstance(value, str):
            group[name] = np.array([[ord(letter)] for letter in value], np.uint16)
            group[name].attrs["MATLAB_class"] = np.bytes_("char")
        else:
            group[name] = np.atleast_2d(value).T

    path = tmp_path / "large.nirs"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in factories.build_nirs_variables().items():
            write_variable(file, name, value)
        write_variable(file, "#refs#", {"a": "tap"})
        file["CondNames"] = np.array([[file["#refs#/a"].ref]], h5py.ref_dtype)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    recording = read(path)
    assert_matches_factory(recording)
    assert set(recording.events.trial_type) == {"tap"}
