"""Quantities, positions and history that files state, and that dotkit's output must keep."""

import json
from dataclasses import replace
from importlib.resources import files

import mne
import numpy as np
import pytest

import dotkit as dk
from dotkit.fnirs import read
from dotkit.fnirs.signals.filtering import get_filter_band, set_filter_band
from tests.fnirs import factories
from tests.fnirs.factories import (
    COLUMNS,
    DETECTORS,
    LANDMARKS,
    SOURCES,
    VALUES,
    build_measurement_list,
    write_snirf_file,
)
from tests.fnirs.io.test_snirf_kinds import build_haemoglobin_fields

DENSITY = build_measurement_list(dataType=99999, dataTypeLabel="dOD")
RATIOS = VALUES / VALUES.mean(axis=0)


@pytest.mark.parametrize(
    ("unit", "micromolar"),
    [("mol/m^3", 1e3), ("mmol/m³", 1), ("umol/dm^3", 1), ("Mole", 1e6), ("nmol.L-1", 1e-3)],
)
def test_read_si_concentration_units(tmp_path, unit, micromolar):
    recording = read(
        write_snirf_file(tmp_path, build_haemoglobin_fields(1 / micromolar, dataUnit=unit))
    )
    np.testing.assert_allclose(recording.data, factories.EXPECTED)


def test_read_ambiguous_units_raise(tmp_path):
    with pytest.raises(dk.InputError, match="could be in mM"):
        read(write_snirf_file(tmp_path, build_haemoglobin_fields(0.01)))
    with pytest.raises(dk.InputError, match="could be in s or in ms"):
        read(
            write_snirf_file(
                tmp_path, {"metaDataTags/TimeUnit": None, "data1/time": factories.TIME * 1e3}
            )
        )


@pytest.mark.parametrize(
    ("stored", "tags", "options", "expected"),
    [
        (-np.log(RATIOS), {}, {}, ("e", "file")),
        (-np.log10(RATIOS), {}, {}, ("10", "file")),
        (1 - np.log10(RATIOS), {"metaDataTags/ManufacturerName": "Artinis"}, {}, ("10", "file")),
        (np.log10(65535 * RATIOS.min() / RATIOS), {}, {}, ("10", "file")),
        (1 - np.log10(RATIOS), {}, {"optical_density_base": 10}, ("10", "user")),
    ],
)
def test_read_optical_density_base(tmp_path, stored, tags, options, expected):
    recording = read(
        write_snirf_file(tmp_path, DENSITY | tags | {"data1/dataTimeSeries": stored}), **options
    )
    dk.fnirs.write_snirf(recording, tmp_path / "copy.snirf")
    for data in (recording.data, read(tmp_path / "copy.snirf").data):
        assert (data.optical_density_base, data.optical_density_base_source) == expected
        np.testing.assert_allclose(data.std("time"), np.log(factories.EXPECTED).std(axis=-1))


def test_read_records_assumed_optical_density_base(tmp_path):
    data = factories.read_with_warning(
        write_snirf_file(tmp_path, DENSITY), "optical_density_base=10"
    ).data
    assert (data.optical_density_base, data.optical_density_base_source) == ("e", "assumed")


@pytest.mark.parametrize("is_listed_in_probe", [False, True])
def test_read_measured_wavelengths(tmp_path, is_listed_in_probe):
    measured = {(1, 1): 761.0, (2, 1): 759.0, (1, 2): 852.0, (2, 2): 848.0}
    changes = {
        f"data1/measurementList{k}/wavelengthActual": measured[s, w]
        for k, (s, _, w) in enumerate(COLUMNS, 1)
    }
    if is_listed_in_probe:
        changes = build_measurement_list([(s, d, s + 2 * (w - 1)) for s, d, w in COLUMNS])
        changes["probe/wavelengths"] = list(measured.values())
    recording = read(write_snirf_file(tmp_path, changes))
    dk.fnirs.write_snirf(recording, tmp_path / "copy.snirf")
    converted = dk.fnirs.from_mne(dk.fnirs.to_mne(recording))
    for copy in (recording, read(tmp_path / "copy.snirf"), converted):
        factories.assert_matches_factory(copy)
        expected = [[761, 852]] * 2 + [[759, 848]] * 2
        assert copy.probe.get_actual_wavelengths().values.tolist() == expected


def test_read_small_probe_keeps_unit_unless_writer_is_unreliable(tmp_path):
    changes = {"probe/sourcePos3D": SOURCES / 10, "probe/detectorPos3D": DETECTORS / 10}
    assert (
        read(write_snirf_file(tmp_path, changes, without=("probe/landmark",))).distances.max() == 3
    )
    changes["metaDataTags/AppName"] = "snirf-homer3"
    path = write_snirf_file(tmp_path, changes, without=("probe/landmark",))
    factories.assert_matches_factory(factories.read_with_warning(path, "read as cm"))


@pytest.mark.parametrize("rows", [[0, 2, 3], [0, 2, 3, 4], [0, 1, 2, 3, 4]])
@pytest.mark.parametrize("is_by_column", [False, True])
@pytest.mark.parametrize("is_indexed", [False, True])
def test_read_landmarks_in_either_orientation(tmp_path, rows, is_by_column, is_indexed):
    labels = [["NAS", "INI", "RPA", "LPA", "Cz"][row] for row in rows]
    table = np.c_[LANDMARKS[rows], 1 : len(rows) + 1] if is_indexed else LANDMARKS[rows]
    changes = {"probe/landmarkPos3D": table.T if is_by_column else table}
    landmarks = read(
        write_snirf_file(tmp_path, changes | {"probe/landmarkLabels": labels})
    ).probe.landmarks
    np.testing.assert_array_equal([landmarks[name] for name in labels], LANDMARKS[rows])


def test_read_few_optodes_stored_by_column(tmp_path):
    changes = {"probe/sourcePos3D": SOURCES.T, "probe/detectorPos3D": DETECTORS.T}
    factories.assert_matches_factory(read(write_snirf_file(tmp_path, changes)))


def convert_from_mni305(points, system):
    """Use MNE's own definitions of the frames that fiducials define, for a smaller head."""
    if system == "MNI305":
        return points
    left, nasion, right = (1e3 * p["r"] for p in mne.coreg.get_mni_fiducials("fsaverage"))
    points = mne.transforms.apply_trans(
        mne.transforms.get_ras_to_neuromag_trans(nasion, left, right), points
    )
    return 0.92 * (points if system == "CapTrak" else points[:, [1, 0, 2]] * [1, -1, 1])


@pytest.mark.parametrize(("system", "tolerance"), [("MNI305", 0.01), ("CapTrak", 1), ("CTF", 3)])
def test_register_uses_declared_coordinate_system(tmp_path, head, system, tolerance):
    expected = np.array([head.landmarks[name] for name in ("C3", "FC1", "C1", "FCz", "FC3")])
    stored = convert_from_mni305(expected, system)
    changes = {"probe/sourcePos3D": stored[:2], "probe/detectorPos3D": stored[2:]}
    path = write_snirf_file(
        tmp_path, changes | {"probe/coordinateSystem": system}, without=("probe/land",)
    )
    probe = dk.geometry.register(read(path).probe, head, max_slide=0)
    np.testing.assert_allclose(list(probe.optodes.values()), expected, atol=tolerance)


def test_to_mne_positions_agree_with_fsaverage_transform(head):
    recording = dk.fnirs.example()
    probe = dk.geometry.register(recording.probe, head)
    raw = dk.fnirs.to_mne(replace(recording, probe=probe))
    transform = mne.read_trans(files("mne") / "data/fsaverage/fsaverage-trans.fif")
    actual = 1e3 * mne.transforms.apply_trans(transform, raw.info["chs"][0]["loc"][3:6])
    np.testing.assert_allclose(actual, probe.sources[probe.pairs[0][0]], atol=0.01)


def test_write_snirf_fiducials_are_read_by_mne(tmp_path):
    dk.fnirs.write_snirf(read(write_snirf_file(tmp_path)), tmp_path / "copy.snirf")
    raw = mne.io.read_raw_snirf(tmp_path / "copy.snirf", verbose="error")
    fiducials = [1e3 * point["r"] for point in raw.info["dig"] if point["kind"] == 1]
    np.testing.assert_allclose(fiducials, LANDMARKS[[3, 0, 2]], atol=1e-3)


def test_conversions_keep_spans_exclusions_and_filter_history(tmp_path):
    recording = read(write_snirf_file(tmp_path))
    spans = {"onset": [1, 4], "duration": [2, 0.5], "channel": ["", "S2D1"], "reason": ["a", "b"]}
    data = set_filter_band(recording.data, (0.01, 0.5))
    recording = replace(recording, data=data, bad_spans=spans, excluded=("S1D3",))
    dk.fnirs.write_snirf(replace(recording, separations=25), tmp_path / "copy.snirf")
    stored = read(tmp_path / "copy.snirf")
    assert stored.separations == 25
    for copy in (stored, dk.fnirs.from_mne(dk.fnirs.to_mne(recording))):
        assert copy.bad_spans.equals(recording.bad_spans) and copy.events.equals(recording.events)
        assert (copy.excluded, get_filter_band(copy.data)) == (("S1D3",), (0.01, 0.5))


def test_from_mne_reads_filter_history_but_not_nyquist():
    raw = dk.fnirs.to_mne(factories.make_recording())
    assert get_filter_band(dk.fnirs.from_mne(raw.resample(2)).data) == (None, None)
    raw.filter(0.05, 0.3, method="iir", verbose="error")
    assert get_filter_band(dk.fnirs.from_mne(raw).data) == (0.05, 0.3)


def write_bids(directory, sidecars):
    for ending, content in sidecars.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (directory / f"sub-01_{ending}").write_text(text)
    return write_snirf_file(directory).rename(directory / "sub-01_task-t_nirs.snirf")


@pytest.mark.parametrize(
    ("sources", "detectors", "step"),
    [
        (["Fz", "Cz"], ["A", "B", "C"], 1),
        (["Fz", "Cz"], ["A", "B", "C"], -1),
        (["Tx1", "Tx2"], ["Rx1", "Rx2", "Rx3"], -1),
    ],
)
def test_read_bids_tables_with_other_optode_names(tmp_path, sources, detectors, step):
    rows = [
        f"{sources[s - 1]}\t{detectors[d - 1]}\t{'bad' if (s, d) == (1, 3) else 'good'}"
        for s, d, _ in COLUMNS[::step]
    ]
    optodes = [
        "\t".join(map(str, [name, kind, *2 * xyz]))
        for kind, names, table in (("source", sources, SOURCES), ("detector", detectors, DETECTORS))
        for name, xyz in zip(names, table, strict=True)
    ]
    sidecars = {
        "task-t_channels.tsv": "\n".join(["source\tdetector\tstatus", *rows]),
        "optodes.tsv": "\n".join(["name\ttype\tx\ty\tz", *optodes]),
        "coordsystem.json": {
            "NIRSCoordinateSystem": "CTF",
            "FiducialsCoordinates": {"Nz": [9, 0, 0]},
        },
    }
    recording = read(write_bids(tmp_path, sidecars))
    assert recording.excluded == ("S1D3",)
    np.testing.assert_allclose(recording.distances / 2, factories.DISTANCES)
    assert (recording.probe.coordinate_system, list(recording.probe.landmarks)) == ("CTF", ["NAS"])


def test_read_bids_unmatched_bad_channel_raises(tmp_path):
    path = write_bids(tmp_path, {"task-t_channels.tsv": "source\tdetector\tstatus\nFz\tA\tbad"})
    with pytest.raises(dk.InputError, match="marks FzA as bad"):
        read(path)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("n/a", (None, None)),
        ({"HighPass": {"cutoff (Hz)": 0.01, "order": 3}}, (0.01, None)),
        ({"Butterworth": {"type": "band-pass", "Frequency": "0.01-0.2 Hz"}}, (0.01, 0.2)),
        ({"Anti-aliasing filter": {"half-amplitude cutoff (Hz)": 2}}, (None, None)),
    ],
)
def test_read_bids_software_filters(tmp_path, filters, expected):
    path = write_bids(tmp_path, {"task-t_nirs.json": {"SoftwareFilters": filters}})
    assert get_filter_band(read(path).data) == expected


def test_read_bids_channel_cutoffs_and_measured_wavelengths(tmp_path):
    header = "source\tdetector\twavelength_nominal\twavelength_actual\tlow_cutoff\thigh_cutoff"
    path = write_bids(tmp_path, {"task-t_channels.tsv": f"{header}\nS1\tD1\t760\t763\t0.02\t2"})
    recording = read(path)
    assert get_filter_band(recording.data) == (0.02, None)
    assert recording.probe.actual_wavelengths == {"S1D1": {760: 763}}


def test_read_satori_history(data):
    recording = factories.read_with_warning(
        data / "fnirs/reference-only/snirf/satori_hb.snirf", "z-scored"
    )
    assert (get_filter_band(recording.data), recording.data.units) == ((0.01, 0.1), "SD")
    assert float(recording.data.std("time").median()) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "target", ["snirf_reader._classify_measurement", "snirf_reader._is_stored_by_column"]
)
def test_read_does_not_report_parser_bug_as_corrupt_file(tmp_path, monkeypatch, target):
    monkeypatch.setattr(f"dotkit.fnirs.io.{target}", lambda *_: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        read(write_snirf_file(tmp_path))
