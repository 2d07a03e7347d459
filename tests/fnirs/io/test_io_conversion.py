"""Vendors' formats, MNE objects, BIDS, event tables and the files that dotkit writes."""

import shutil
import warnings
import zipfile
from contextlib import suppress
from dataclasses import replace

import mne
import numpy as np
import pytest
import xarray as xr

import dotkit as dk
from tests.fnirs import factories


@pytest.fixture(params=["intensity", "optical_density", "haemoglobin"])
def recording(request, tmp_path):
    raw = dk.fnirs.read(factories.write_snirf_file(tmp_path))
    density = replace(raw, data=dk.fnirs.optical_density(raw.data), kind="optical_density")
    kinds = {variant.kind: variant for variant in (raw, density, dk.fnirs.haemoglobin(raw))}
    return replace(kinds[request.param], simulated=True)


def assert_same(copy, original):
    assert (copy.kind, copy.events.trial_type.tolist()) == (original.kind, ["tap"] * 2)
    xr.testing.assert_allclose(copy.data, original.data)
    np.testing.assert_allclose(copy.distances, original.distances)
    np.testing.assert_allclose(copy.events[["onset", "duration"]], [[2, 1], [6, 1]])


def test_write_snirf_is_valid_and_read_by_mne(recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The validator leaves a log where it is imported.
    import snirf

    dk.fnirs.write_snirf(recording, path := tmp_path / "copy.snirf")
    assert snirf.validateSnirf(str(path)).is_valid()
    copy = dk.fnirs.read(path)
    assert_same(copy, recording)
    assert copy.simulated and copy.aux["pulse"].equals(recording.aux["pulse"])
    np.testing.assert_equal(copy.probe.landmarks, recording.probe.landmarks)
    assert_same(dk.fnirs.from_mne(mne.io.read_raw_snirf(path, verbose="error")), recording)
    with pytest.raises(dk.InputError, match="exists"):
        dk.fnirs.write_snirf(recording, path)


def test_to_mne_round_trip(recording):
    raw = dk.fnirs.to_mne(replace(recording, excluded=("S2D1",)))
    distances = mne.preprocessing.nirs.source_detector_distances(raw.info)
    np.testing.assert_allclose(distances[::2], np.divide(factories.DISTANCES, 1000))
    raw.annotations.append(3, 1, "BAD_motion")
    copy = dk.fnirs.from_mne(raw)
    assert_same(copy, recording)
    assert copy.excluded == ("S2D1",) and copy.simulated
    np.testing.assert_allclose(copy.probe.landmarks["NAS"], [0, 110.1136, 0], atol=1e-4)
    assert dk.fnirs.from_mne(raw.crop(1)).events.onset.tolist() == [1, 5]


def test_read_nirx_directories(data):
    directory = data / "fnirs/reference-only/nirx"
    short = dk.fnirs.read(directory / "nirscout_15_2_short")
    assert (short.rate, len(short.events), (short.distances < 15).sum()) == (
        pytest.approx(12.5),
        3,
        5,
    )
    assert dk.fnirs.read(next(directory.glob("*short/*.hdr"))).data.equals(short.data)
    saturated = dk.fnirs.read(directory / "nirsport1_saturated")
    assert len(saturated.events) == 2 and set(saturated.bad_spans.reason) == {"saturated"}
    assert saturated.rate == pytest.approx(10.42, abs=0.01)


def write_hitachi(directory):
    names = [f"CH{k}({nm})" for k in range(1, 23) for nm in (698.5, 828.3)]
    lines = ["Header", "AnalyzeMode,Continuous", "Mode,3x5", "Wave[nm],695,830"]
    lines += [f"Wave Length,{','.join(names)}", "Sampling Period[s],0.1", "Data"]
    lines += [f"Probe1,{','.join(names)},Mark,Time"]
    for t in range(30):
        lines += [
            f"{t + 1},{','.join(str(k + 1 + t / 100) for k in range(44))},{2 * (t == 12)},10:00:00"
        ]
    (path := directory / "etg.csv").write_text("\n".join(lines) + "\n")
    return path


def write_boxy(directory):
    names = [f"A-{part}{k}" for k in (1, 2, 3, 4) for part in ("AC", "DC", "Ph")]
    lines = ["BOXY.EXE: ISS Imagent Program Version 0.84", "1 Detector Channels"]
    lines += ["4 External MUX Channels", "20.0 Update Rate (Hz)", "#DATA BEGINS"]
    lines += ["\t".join(["record", *names]), ""]
    lines += ["\t".join(map(str, [t, *range(1, 13)])) for t in range(30)] + ["#DATA ENDS", ""]
    (path := directory / "imagent.txt").write_text("\n".join(lines))
    return path


def test_read_hitachi(tmp_path):
    recording = dk.fnirs.read(write_hitachi(tmp_path), separations=30)
    assert recording.data.shape == (22, 2, 30) and recording.probe.wavelengths == (695, 830)
    assert recording.data.sel(channel="S1D1", time=0).values.tolist() == [1, 2]
    assert recording.events[["onset", "trial_type"]].values.tolist() == [[1.2, "2"]]


def test_read_boxy_requires_wavelengths(tmp_path):
    with pytest.raises(dk.InputError, match="wavelengths="):
        dk.fnirs.read(path := write_boxy(tmp_path))
    data = dk.fnirs.read(path, wavelengths=(830, 690)).data
    assert data.isel(time=0).values.tolist() == [[5, 2], [11, 8]]
    path.write_text(path.read_text().replace("1 Detector", "99999999 Detector"))
    with pytest.raises(dk.InputError, match="limit"):
        dk.fnirs.read(path)


def write_bids(directory, subject="01", source=None):
    """Its tables list channels and optodes in another order than the file, and in other units."""
    (nirs_directory := directory / f"sub-{subject}/nirs").mkdir(parents=True)
    stem = f"sub-{subject}_task-tap"
    path = (source or factories.write_snirf_file(directory)).rename(
        nirs_directory / f"{stem}_nirs.snirf"
    )
    (directory / "task-tap_events.tsv").write_text("onset\tduration\tvalue\n3\tn/a\t7\n")
    (directory / "task-rest_events.tsv").write_text("onset\n1\n")
    rows = [
        f"S{s}\tD{d}\t{(760, 850)[w - 1]}\t{'bad' if (s, d, w) == (1, 3, 2) else 'good'}"
        for s, d, w in factories.COLUMNS[::-1]
    ]
    header = "source\tdetector\twavelength_nominal\tstatus"
    (nirs_directory / f"{stem}_channels.tsv").write_text("\n".join([header, *rows]))
    points = zip(
        ["S1", "S2", "D1", "D2", "D3"], [*factories.SOURCES, *factories.DETECTORS], strict=True
    )
    rows = ["\t".join(map(str, [name, *xyz * 0.0011])) for name, xyz in points][::-1]
    (nirs_directory / f"sub-{subject}_optodes.tsv").write_text(
        "\n".join(["\ufeffname\tx\ty\tz", *rows])
    )
    (nirs_directory / f"sub-{subject}_coordsystem.json").write_text('{"NIRSCoordinateUnits": "m"}')
    return path


def test_read_bids_tables_are_aligned_by_name(tmp_path):
    paths = [write_bids(tmp_path, subject) for subject in ("01", "02")]
    (paths[1].parent / "sub-02_task-tap_events.tsv").write_text("onset\ttrial_type\n5\town\n")
    table = dk.fnirs.find_bids(tmp_path)
    assert table.values.tolist() == [[f"0{k + 1}", "", "tap", "", paths[k]] for k in (0, 1)]
    first, second = map(dk.fnirs.read, table.path)
    np.testing.assert_allclose(first.data, factories.EXPECTED)
    np.testing.assert_allclose(first.distances, np.multiply(factories.DISTANCES, 1.1))
    assert first.excluded == ("S1D3",)
    assert not first.probe.landmarks  # They were in the frame of the positions that were replaced.
    assert first.events.values.tolist() == [[3, 0, 1, "7"]]
    assert second.events.values.tolist() == [[5, 0, 1, "own"]]


@pytest.mark.parametrize("maker", [write_hitachi, write_boxy, write_bids])
def test_read_corrupt_text_raises_only_input_error(tmp_path, maker):
    path, rng, error_count = maker(tmp_path), np.random.default_rng(0), 0
    texts = [file for file in sorted(tmp_path.rglob("*.*")) if file.suffix != ".snirf"]
    for attempt in range(40):
        file = texts[attempt % len(texts)]
        content = file.read_bytes()
        corrupt = np.frombuffer(content, np.uint8)[: rng.integers(1, 2 * len(content))].copy()
        corrupt[rng.integers(len(corrupt), size=2)] = rng.integers(128, size=2)
        file.write_bytes(corrupt.tobytes())
        error_count += 1
        with warnings.catch_warnings(action="ignore"), suppress(dk.InputError):
            dk.fnirs.read(path, wavelengths=(690, 830))
            error_count -= 1
        file.write_bytes(content)
    assert error_count  # The damage reached the reader.


@pytest.mark.parametrize(
    "text",
    [
        "onset,duration,trial_type\n2.5,1,left\n6,1,right\n",
        "\ufeffSubject 4\r\n\r\nCondition;Onset (s);DURATION\r\nright;6;1\r\n;;\r\nleft;2,5;1\r\n",
        "onset (ms)\tduration (ms)\tname\tvalue\n2500\t1000\tleft\t3\n6000\t1000\tright\t4\n",
    ],
)
def test_read_event_table_variants_agree(tmp_path, text):
    (path := tmp_path / "events.csv").write_bytes(text.encode())
    events = dk.fnirs.read(factories.write_snirf_file(tmp_path), events=path).events
    assert events.values.tolist() == [[2.5, 1, 1, "left"], [6, 1, 1, "right"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("when\n1\n", "onset"), ("onset\n0:02\n", "Line 2"), ("onset\n2500\n", "past the recording")],
)
def test_read_invalid_event_table_raises(tmp_path, text, cause):
    (path := tmp_path / "events.csv").write_text(text)
    with pytest.raises(dk.InputError, match=cause):
        dk.fnirs.read(factories.write_snirf_file(tmp_path), events=path)


def test_fetch_downloads_once(tmp_path, monkeypatch):
    def download_archive(store, fname, processor, **_):
        asked.append(store.get_url(fname))
        if "BIDS-NIRS-Tapping" not in asked[-1]:
            raise OSError("no network")
        name = "BIDS-NIRS-Tapping-0.1.0/sub-01/nirs/sub-01_task-a_nirs.snirf"
        with zipfile.ZipFile(archive := str(store.abspath / fname), "w") as file:
            file.write(factories.write_snirf_file(tmp_path), name)
        processor(archive, "download", store)

    asked = []
    monkeypatch.setattr("pooch.Pooch.fetch", download_archive)
    for call in ("socket.getaddrinfo", "socket.socket.connect"):
        monkeypatch.setattr(call, lambda *_, **__: pytest.fail("The test reached for the network."))
    for _ in range(2):
        table = dk.fnirs.find_bids(dk.fnirs.fetch("tapping-group", tmp_path))
    factories.assert_matches_factory(dk.fnirs.read(table.path[0]))
    assert len(asked) == 1
    with pytest.raises(dk.InputError, match="could not be downloaded"):
        dk.fnirs.fetch("tapping", tmp_path)
    shutil.copytree(tmp_path / "fNIRS-motor-group", tmp_path / "MNE-fNIRS-motor-data/Participant-1")
    assert dk.fnirs.fetch("tapping", tmp_path).is_dir()
