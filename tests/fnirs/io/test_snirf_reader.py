"""Deviations of SNIRF writers from the specification, on synthetic files."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit.fnirs import read
from tests.fnirs import factories
from tests.fnirs.factories import (
    COLUMNS,
    DETECTORS,
    LANDMARKS,
    LIST,
    SOURCES,
    TIME,
    VALUES,
    assert_matches_factory,
    build_measurement_list,
    read_with_warning,
    write_snirf_file,
)

POSITIONS = ("probe/source", "probe/detector", "probe/landmark")


def build_scaled_positions(scale, unit):
    return {
        "metaDataTags/LengthUnit": unit,
        "probe/sourcePos3D": SOURCES / scale,
        "probe/detectorPos3D": DETECTORS / scale,
        "probe/landmarkPos3D": np.c_[LANDMARKS / scale, 1:6],
    }


def test_read_valid_snirf(tmp_path):
    recording = read(write_snirf_file(tmp_path))
    assert_matches_factory(recording)
    assert list(recording.probe.landmarks) == ["NAS", "INI", "RPA", "LPA", "Cz"]
    np.testing.assert_array_equal(list(recording.probe.landmarks.values()), LANDMARKS)
    assert recording.events.values.tolist() == [[2, 1, 1, "tap"], [6, 1, 1, "tap"]]
    np.testing.assert_array_equal(recording.aux["pulse"], TIME**2)
    assert dk.fnirs.summary(recording) == {
        "pairs": 4,
        "wavelengths_nm": [760, 850],
        "samples": 40,
        "rate_hz": 4,
        "events": 2,
        "median_distance_mm": 27.5,
    }


SAME_RECORDING = {
    "time in ms, onsets in s": {
        "metaDataTags/TimeUnit": "ms",
        "data1/time": TIME * 1e3,
        "aux1/time": TIME * 1e3,
    },
    "time as start and step": {"data1/time": [0, 0.25], "aux1/time": [[0], [0.25]]},
    "metres": build_scaled_positions(1000, "m"),
    "spelled-out unit": build_scaled_positions(10, "Centimeter"),
    "indices as floats in arrays": build_measurement_list(
        [[[float(i)] for i in c] for c in COLUMNS]
    ),
    "stimuli stored twice": {"stim01/name": "tap", "stim01/data": [[2.0, 1, 1], [6, 1, 1]]},
    "empty stimulus group": {"stim2/name": "", "stim2/data": np.empty((0, 0))},
    "stimuli by column": {"stim1/data": [[2.0, 6], [1, 1], [1, 1]]},
    "extra stimulus columns": {"stim1/data": [[2.0, 1, 1, 7, 7], [6, 1, 1, 7, 7]]},
    "offset": {"data1/dataTimeSeries": VALUES - VALUES[0], "data1/dataOffset": VALUES[0]},
    "no data type": build_measurement_list(dataType=None, dataTypeLabel="raw"),
    "draft layout": {
        "data1/dataTimeSeries": VALUES.T,
        "probe/sourcePos3D": None,
        "probe/detectorPos3D": None,
        "probe/sourcePos": SOURCES.T,
        "probe/detectorPos": DETECTORS.T,
        "stim1/data": [[2.0, 6], [1, 1], [1, 1]],
    },
    "labels that sources and detectors share": {
        "probe/sourceLabels": ["1", "2"],
        "probe/detectorLabels": ["1", "2", "3"],
    },
}


@pytest.mark.parametrize("oddity", SAME_RECORDING)
def test_read_snirf_variants_give_same_recording(tmp_path, oddity):
    recording = read(write_snirf_file(tmp_path, SAME_RECORDING[oddity]))
    assert_matches_factory(recording)
    np.testing.assert_allclose(recording.aux["pulse"].time, TIME)
    np.testing.assert_allclose(recording.probe.landmarks["Cz"], LANDMARKS[4])


CORRECTED = {
    "seconds were assumed": {"metaDataTags/TimeUnit": "unknown"},
    "'missing', so seconds": {"metaDataTags/TimeUnit": None},
    "read as cm.*length_unit=": build_scaled_positions(10, "mm"),
    "in m, .*read as mm": build_scaled_positions(1, "m"),
    "no known length unit.*read as m,": build_scaled_positions(1000, None),
    "counts optodes from 0": build_measurement_list([[i - 1 for i in c] for c in COLUMNS]),
    "only in its time unit": {
        "metaDataTags/TimeUnit": "ms",
        "data1/time": TIME * 1e3,
        "stim1/data": [[2e3, 1e3, 1], [6e3, 1e3, 1]],
    },
    "stim0 cannot be read": {"stim0/name": "bad", "stim0/data": "text"},
    "no onset": {"stim2/name": "x", "stim2/data": [[np.nan, 1, 1]]},
    "'pulse' does not match its times": {"aux1/time": TIME[:7]},
}


@pytest.mark.parametrize("message", CORRECTED)
def test_read_corrections_warn(tmp_path, message):
    assert_matches_factory(
        read_with_warning(write_snirf_file(tmp_path, CORRECTED[message]), message)
    )


def test_read_unit_options_override_without_warning(tmp_path):
    path = write_snirf_file(
        tmp_path, build_scaled_positions(10, "mm") | {"metaDataTags/TimeUnit": None}
    )
    recording = read(path, length_unit="mm", time_unit="s")
    np.testing.assert_allclose(recording.distances * 10, factories.DISTANCES)


def test_read_small_probe_with_head_sized_landmarks_keeps_mm(tmp_path):
    changes = {"probe/sourcePos3D": SOURCES / 10, "probe/detectorPos3D": DETECTORS / 10}
    assert read(write_snirf_file(tmp_path, changes)).distances.max() == pytest.approx(3)


@pytest.mark.parametrize(
    "stamps",
    [
        lambda time: time + np.random.default_rng(0).uniform(-0.03, 0.03, len(time)),
        lambda time: (time + 9000).astype(np.float32),
        lambda time: time.round(1),
    ],
    ids=["jitter", "float32", "coarse clock"],
)
def test_read_rate_uses_all_timestamps(tmp_path, stamps):
    time = np.arange(5000) / 11.3
    changes = {"data1/time": stamps(time), "data1/dataTimeSeries": np.ones((5000, 8))}
    assert read(write_snirf_file(tmp_path, changes)).rate == pytest.approx(11.3, rel=3e-4)


def test_read_three_stimulus_rows_default_to_trials(tmp_path):
    table = np.array([[2.0, 1, 1, 7], [4, 1, 1, 7], [6, 1, 1, 7]])
    labels = {"stim1/dataLabels": ["Onset", "Duration", "Amplitude"]}
    assert list(read(write_snirf_file(tmp_path, labels | {"stim1/data": table})).events.onset) == [
        2,
        4,
        6,
    ]
    by_column = [[2.0, 4, 6, 8], [1, 1, 1, 1], [1, 1, 1, 1]]
    assert list(read(write_snirf_file(tmp_path, {"stim1/data": by_column})).events.onset) == [
        2,
        4,
        6,
        8,
    ]


def test_read_gap_warns_and_keeps_rate(tmp_path):
    path = write_snirf_file(tmp_path, {"data1/time": TIME + 30 * (TIME > 5)})
    assert read_with_warning(path, "missing after 5 s").rate == pytest.approx(4)


def test_read_2d_positions_allow_channel_analysis(tmp_path):
    changes = {"probe/sourcePos2D": SOURCES[:, :2], "probe/detectorPos2D": DETECTORS[:, :2]}
    zeros = {"probe/sourcePos3D": 0 * SOURCES, "probe/detectorPos3D": 0 * DETECTORS}
    for more in ({}, zeros):
        recording = read(write_snirf_file(tmp_path, changes | more, without=POSITIONS))
        assert_matches_factory(recording)
        assert dk.fnirs.preprocess(recording, band=None).data.sizes["channel"] == 3


def test_read_single_detector_as_vector(tmp_path):
    changes = {
        "data1/dataTimeSeries": VALUES[:, :2],
        "probe/detectorPos3D": DETECTORS[0],
        **build_measurement_list([(1, 1, 1), (2, 1, 1)]),
    }
    assert list(read(write_snirf_file(tmp_path, changes, without=LIST)).distances) == [30, 30]


def test_read_without_positions_uses_separations(tmp_path):
    path = write_snirf_file(tmp_path, without=POSITIONS)
    assert_matches_factory(read(path), positions=False)
    assert dk.fnirs.summary(read(path))["median_distance_mm"] is None
    assert list(read(path, separations=30).distances) == [30] * 4
    separations = dict(zip(factories.CHANNELS[::-1], factories.DISTANCES[::-1], strict=True))
    assert_matches_factory(read(path, separations=separations))
    assert (
        "S1D3"
        not in dk.fnirs.preprocess(read(path, separations=separations), band=None).data.channel
    )
    with pytest.raises(dk.InputError, match="lacks S1D3"):
        read(path, separations={"S1D1": 30})


def test_read_malformed_positions_are_dropped(tmp_path):
    path = write_snirf_file(tmp_path, {"probe/detectorPos3D": [[3.0], [4.0], [5.0]]})
    assert_matches_factory(read_with_warning(path, "Positions were left out"), positions=False)


def test_read_invalid_landmarks_are_dropped(tmp_path):
    path = write_snirf_file(tmp_path, {"probe/landmarkPos3D": np.c_[LANDMARKS, [2, 1, 9, 0, 5]]})
    landmarks = read_with_warning(path, "row 3 point past").probe.landmarks
    assert list(landmarks) == ["INI", "NAS", "Cz"]
    np.testing.assert_array_equal(landmarks["NAS"], LANDMARKS[1])
    path = write_snirf_file(tmp_path, {"probe/landmarkPos3D": LANDMARKS[:3]})
    assert read_with_warning(path, "3 landmarks for 5 labels").probe.landmarks == {}


@pytest.mark.parametrize("labels", ["", [""] * 5, 0.0, np.empty(0), h5py.Empty("S1")])
def test_read_empty_landmark_labels_are_ignored(tmp_path, labels):
    recording = read(write_snirf_file(tmp_path, {"probe/landmarkLabels": labels}))
    assert_matches_factory(recording)
    assert recording.probe.landmarks == {}


@pytest.mark.parametrize("second_source", [2, 7])
def test_read_nonconsecutive_labels_name_channels(tmp_path, second_source):
    changes = {
        "probe/sourceLabels": ["S1", "S7"],
        "probe/detectorLabels": ["D2", "D10", "D4"],
        **build_measurement_list([(second_source if s == 2 else s, d, w) for s, d, w in COLUMNS]),
    }
    recording = read(write_snirf_file(tmp_path, changes))
    assert list(recording.data.channel) == ["S1D2", "S1D4", "S7D2", "S7D10"]
    assert list(recording.distances) == factories.DISTANCES


@given(st.permutations(range(12)))
def test_read_is_invariant_to_column_order(tmp_path_factory, order):
    columns = np.array([(s, d, w) for s, d, _ in COLUMNS[:4] for w in (1, 2, 3)])
    values = np.arange(12.0) + TIME[:, None]
    changes = {
        "probe/wavelengths": [780, 805, 830],
        "data1/dataTimeSeries": values[:, order],
        **build_measurement_list(columns[list(order)]),
    }
    data = read(write_snirf_file(tmp_path_factory.mktemp("order"), changes)).data
    np.testing.assert_array_equal(data, values.T.reshape(4, 3, -1))


@pytest.mark.parametrize(
    "form",
    [
        np.bytes_,
        lambda text: [text],
        lambda text: np.array([text], "S20"),
        lambda text: np.array([[text]], h5py.string_dtype("ascii")),
        lambda text: np.array(list(text), "S1"),
        lambda text: np.bytes_(text + "  "),
    ],
)
def test_read_all_hdf5_string_types(tmp_path, form):
    changes = build_scaled_positions(10, form("cm")) | {"stim1/name": form("tap")}
    recording = read(write_snirf_file(tmp_path, changes))
    assert_matches_factory(recording)
    assert set(recording.events.trial_type) == {"tap"}


def test_read_measurement_lists_as_arrays(tmp_path):
    names = ("sourceIndex", "detectorIndex", "wavelengthIndex", "dataType")
    table = np.c_[COLUMNS, np.ones(8, int)]
    changes = {f"data1/measurementLists/{name}": table[:, [k]] for k, name in enumerate(names)}
    assert_matches_factory(read(write_snirf_file(tmp_path, changes, without=LIST)))


def test_preprocess_drops_channel_with_missing_wavelength(tmp_path):
    changes = {"data1/dataTimeSeries": VALUES[:, :7]}
    recording = read(write_snirf_file(tmp_path, changes, without=("data1/measurementList8",)))
    assert list(dk.fnirs.channel_quality(recording).good) == [True, True, True, False]
