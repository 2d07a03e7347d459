"""NIRx and Hitachi recordings: generated ones, and public ones against their copies and MNE."""

import json
import warnings
from contextlib import suppress
from dataclasses import replace

import mne
import numpy as np
import pytest
from scipy.io import savemat

import dotkit as dk
from dotkit.fnirs import read
from tests.fnirs import factories

NIRX = "fnirs/reference-only/nirx"


def write_nirstar(directory, version="14.2", stem="a"):
    (directory / f"{stem}.hdr").write_text(
        f'[GeneralInfo]\nNIRStar="{version}"\n[ImagingParameters]\nWavelengths="760\t850"\n'
        'SamplingRate=5\n[DataStructure]\nS-D-Key="1-1:1,1-2:2,1-3:3,"\nS-D-Mask="#\n1\t0\t1\n#"\n'
    )
    for number in (1, 2):
        np.savetxt(directory / f"{stem}.wl{number}", np.tile([1, 2, 3], (20, 1)) + 10 * number)
    (directory / f"{stem}.evt").write_text("10\t0\t1\t1\t0\n")
    probes = {
        "index_c": [[1, 1]],
        "coords_s3": [[0, 0, 9.0]],
        "coords_d3": np.eye(3) * 3 + [0, 0, 9],
    }
    savemat(directory / f"{stem}_probeInfo.mat", {"probeInfo": {"probes": probes}})
    return directory


def write_hitachi(directory, marks, header=()):
    names = [f"CH{k}({nm})" for k in range(1, 23) for nm in (702.5, 828.3)]
    lines = ["Header", "Age,", "Mode,3x5", "Wave[nm],695,830", "HPF[Hz],0.02", *header]
    lines += ["Sampling Period[s],1", "Data", f"Probe1,{','.join(names)},Mark,Time,BodyMovement"]
    for index in range(100):
        lines += [f"{index},{'1,' * 44}{marks.get(index, 0)},10:00:00,{int(90 <= index < 93)}"]
    (path := directory / "etg.csv").write_text("\r\n".join(lines))
    return path


@pytest.mark.parametrize("version", ["14.2", "15.1"])
def test_read_nirstar_takes_channels_from_header(tmp_path, version):
    recording = read(write_nirstar(tmp_path, version))
    assert recording.data.isel(time=0).values.tolist() == [[11, 21], [13, 23]]
    assert recording.distances.values.tolist() == [30, 30]
    assert recording.events.values.tolist() == [[2, 0, 1, "6"]]


def test_read_nirx_directory_with_two_recordings(tmp_path):
    write_nirstar(write_nirstar(tmp_path), stem="b")
    (tmp_path / "b.evt").write_text("5\t1\t0\n")
    assert [run.events.onset[0] for run in dk.fnirs.read_runs(tmp_path)] == [2, 1]
    assert read(tmp_path / "b.hdr").events.onset[0] == 1


def test_read_nirx_unknown_header_is_called_unsupported(tmp_path):
    (write_nirstar(tmp_path) / "a.hdr").write_text('[GeneralInfo]\nNIRStar="9.0"\n')
    with pytest.raises(dk.InputError, match=r"version \(9.0\) is unsupported"):
        read(tmp_path)


def test_read_aurora_lasers_need_wavelengths(tmp_path):
    header = "[GeneralInfo]\nSampling rate=5\n[DataStructure]\nChannel indices=\n0-0, 0-1,\n0-2\n"
    (write_nirstar(tmp_path) / "a.hdr").write_text(header)
    (tmp_path / "a_config.json").write_text(json.dumps({"use_lasers": True}))
    with pytest.raises(dk.InputError, match="wavelengths="):
        read(tmp_path)
    assert read(tmp_path, wavelengths=(785, 830)).data.shape == (3, 2, 20)


def test_read_corrupt_nirx_directory_raises_only_input_error(tmp_path):
    files, rng, error_count = (
        sorted(write_nirstar(tmp_path).iterdir()),
        np.random.default_rng(0),
        0,
    )
    for path in files * 12:
        original = path.read_bytes()
        corrupt = np.frombuffer(original, np.uint8)[: rng.integers(1, 2 * len(original))].copy()
        corrupt[rng.integers(len(corrupt), size=2)] = rng.integers(128, size=2)
        path.write_bytes(corrupt.tobytes())
        error_count += 1
        with warnings.catch_warnings(action="ignore"), suppress(dk.InputError):
            read(tmp_path)
            error_count -= 1
        path.write_bytes(original)
    assert error_count


@pytest.mark.parametrize("name", ["nirscout_15_2_short", "nirsport1_saturated"])
def test_read_nirstar_agrees_with_mne(data, name):
    actual = read(data / NIRX / name)
    reference = dk.fnirs.from_mne(mne.io.read_raw_nirx(data / NIRX / name, verbose="error"))
    np.testing.assert_allclose(actual.data, reference.data.sel(channel=actual.data.channel.values))
    np.testing.assert_allclose(actual.distances, reference.distances, atol=1e-3)
    np.testing.assert_allclose(actual.events.iloc[:, :3], reference.events.iloc[:, :3])
    assert list(actual.events.trial_type + ".0") == list(reference.events.trial_type)
    # MNE's spans exclude their end, so each covers one more sample here.
    assert (actual.bad_mask <= reference.bad_mask).all()
    assert reference.bad_mask.sum() - actual.bad_mask.sum() <= len(actual.bad_spans)
    assert len(actual.bad_spans) == len(reference.bad_spans)


def compute_optode_offsets(probe, reference, head, kind):
    probe, reference = (dk.geometry.register(item, head) for item in (probe, reference))
    return [
        np.linalg.norm(xyz - reference.optodes[name]) for name, xyz in getattr(probe, kind).items()
    ]


def test_read_aurora_directory_agrees_with_snirf_copy(data, head):
    directory = data / NIRX / "aurora_2025_2"
    actual, reference = read(directory), read(directory / "2025-10-29_002.snirf")
    assert actual.probe.channels == reference.probe.channels
    assert len(actual.probe.channels) == 54
    densities = [dk.fnirs.optical_density(item.data) for item in (actual, reference)]
    np.testing.assert_allclose(*densities, atol=1e-5)
    np.testing.assert_allclose(actual.distances, reference.distances, atol=0.01)
    np.testing.assert_allclose(actual.events.onset, reference.events.onset, atol=0.2)
    assert max(compute_optode_offsets(actual.probe, reference.probe, head, "optodes")) < 2.5


def test_nirx_montage_through_mne_lands_on_same_points(data, head):
    directory = data / NIRX / "nirscout_15_2_short"
    converted = dk.fnirs.from_mne(mne.io.read_raw_nirx(directory, verbose="error"))
    exported = read(data / "fnirs/reference-only/snirf/mnenirs_nirscout.snirf")
    for probe in (converted.probe, exported.probe):  # The export numbers its detectors otherwise.
        assert max(compute_optode_offsets(probe, read(directory).probe, head, "sources")) < 0.5


STIM = ("StimType,STIM", "Stim Time[s]", "A,15,B,7")


@pytest.mark.parametrize(
    ("marks", "header", "expected"),
    [
        ({10: 1, 25: 1, 50: 1, 65: 1}, STIM, [(10, 15, "1"), (50, 15, "1")]),
        ({5: 9, 10: 2, 30: 2, 50: 1, 62: 1}, STIM, [(5, 0, "9"), (10, 20, "2"), (50, 12, "1")]),
        ({10: 2, 50: 2}, ("StimType,EVENT", *STIM[1:]), [(10, 7, "2"), (50, 7, "2")]),
    ],
)
def test_read_hitachi_marks(tmp_path, marks, header, expected):
    events = read(write_hitachi(tmp_path, marks, header)).events
    assert list(zip(events.onset, events.duration, events.trial_type, strict=True)) == expected


def test_read_hitachi_missing_end_mark_uses_stimulus_time(tmp_path):
    path = write_hitachi(tmp_path, {10: 1, 40: 1, 55: 1, 70: 1, 85: 1}, STIM)
    events = factories.read_with_warning(path, "marks at 10 s do not pair").events
    assert events[["onset", "duration"]].values.tolist() == [[10, 15], [40, 15], [70, 15]]


def test_read_hitachi_flags_and_wavelengths(tmp_path):
    recording = read(write_hitachi(tmp_path, {}, ["Exception Ch,0,1,0"]))
    assert recording.excluded == ("S2D1",)
    assert recording.bad_spans.values.tolist() == [[90, 2, "", "body movement"]]
    assert recording.probe.actual_wavelengths["S1D1"] == {695: 702.5, 830: 828.3}
    assert "band" not in recording.data.attrs  # The header's filter is for the haemoglobin export.


def test_read_public_hitachi_agrees_with_mne(data):
    path = data / "fnirs/gpl/vendors/hitachi_3x11.csv"
    actual = read(path)
    with pytest.warns(dk.DataWarning, match="no StimType"):
        reference = dk.fnirs.from_mne(mne.io.read_raw_hitachi(path, verbose="error"))
    assert actual.probe.channels == reference.probe.channels
    assert actual.probe.actual_wavelengths == reference.probe.actual_wavelengths
    np.testing.assert_allclose(actual.data, reference.data)
    for events in (actual.events, reference.events):
        np.testing.assert_allclose(events[["onset", "duration"]], [[23.9, 96.2], [154.8, 67.8]])


def test_homer_run_in_two_formats_gives_same_glm(data):
    snirf = factories.read_with_warning(
        data / "fnirs/gpl/snirf/pysnirf2_v120dev.snirf", "seconds were assumed"
    )
    nirs = read(data / "fnirs/open/motor/homer3_subj1_Fingertapping_08212013.nirs", durations=10)
    assert snirf.data.equals(nirs.data)

    def fit_effects(recording):
        # The SNIRF file's first three onsets were edited: they are 1.2 s earlier.
        recording = replace(recording, data=recording.data[:6], events=recording.events[3:])
        clean = dk.fnirs.preprocess(recording, band=None, short_distance=None)
        return dk.fnirs.contrast(dk.fnirs.glm(dk.fnirs.haemoglobin(clean), duration=10), "1").effect

    np.testing.assert_allclose(fit_effects(snirf), fit_effects(nirs), rtol=1e-6)
