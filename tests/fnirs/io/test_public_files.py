"""Public recordings, compared with their documented metadata and with MNE-Python."""

import warnings

import numpy as np
import pytest

import dotkit as dk

# Series, rate in Hz, events, and the median distance in mm where MNE cannot give it.
EXPECTED_METADATA = {
    "uNTS_FingerTap_Subj01.nirs": (256, 2.78, 20, 37.5),
    "homer3_subj1_Fingertapping_08192013.nirs": (102, 5, 12, 30),
    "homer3_subj1_Fingertapping_08212013.nirs": (102, 5, 12, 30),
    "homer3_subj2_20130904_FingerTapping.nirs": (102, 5, 13, 30),
    "homer3_subj2_20130905_FingerTapping.nirs": (102, 5, 12, 30),
    "homer3_subj3_FingerTapping_09302013.nirs": (102, 5, 12, 30),
    "homer3_subj3_FingerTapping_20131009.nirs": (102, 5, 12, 30),
    "neuro_run01.nirs": (18, 20.03, 6, 20),
    "Simple_Probe.nirs": (8, 10, 4, 28.3),
    "nirsport2_2022-05-23.nirs": (40, 10.17, 3, 38.3),
    "homer3_neuro_run01.snirf": (18, 20.03, 12, 20),
    "homer3_test.snirf": (4, 25.04, 0, 30),
    "cedalion_rewrite.snirf": (52, 10.17, 2, 19),
    "shimadzu_labnirs2snirf.snirf": (6, 47.6, 4, None),
    "pysnirf2_measurementLists.snirf": (8, 10, 4, 28.3),
    "nirstoolbox_testTed.snirf": (32, 10, 42, 26.9),
    "kernel_hb.snirf": (360, 8.26, 2, 21.8),
    "kernel_td_moments.snirf": (1080, 8.26, 2, 21.8),
    "2025-10-29_002.snirf": (108, 5.086, 10, 37),
    "2025-10-29_002.nirs": (108, 5.086, 10, 37),
    "artinis_brite_tapping.snirf": (44, 10, 62, 10),
    "satori_hb.snirf": (102, 5.09, 3, 37.2),
}
READ_BY_MNE = [
    "snirf2bids_inclusion.snirf",
    "spec_neuro_run01.snirf",
    "spec_Simple_Probe.snirf",
    "pysnirf2_v120dev.snirf",
    "nirsport2_2021-04-23.snirf",
    "nirsport2_2021-05-05.snirf",
    "nirsport2_2022-05-23.snirf",
    "mnenirs_nirscout.snirf",
    "homer3_nirscout_short.snirf",
]
EXPECTED_ERRORS = {
    "spec_minimum_example.snirf": "no signal",
    "medelopt_probe.snirf": "no signal",
    "ucl_fsm.snirf": "describes 1 of the columns",
}


@pytest.fixture(scope="module")
def files(data):
    return {p.name: p for p in (data / "fnirs").rglob("*") if p.suffix in (".snirf", ".nirs")}


def read_without_warnings(path):
    with warnings.catch_warnings(action="ignore", category=dk.DataWarning):
        return dk.fnirs.read(path)


def test_expectations_cover_every_public_file(files):
    assert set(files) == {*EXPECTED_METADATA, *READ_BY_MNE, *EXPECTED_ERRORS}


@pytest.mark.parametrize("name", EXPECTED_METADATA)
def test_read_public_file_matches_metadata(files, name):
    recording = read_without_warnings(files[name])
    summary = dk.fnirs.summary(recording)
    series, rate, events, distance = EXPECTED_METADATA[name]
    assert (recording.data.size / summary["samples"], summary["events"]) == (series, events)
    assert summary["rate_hz"] == pytest.approx(rate, rel=2e-3)
    assert summary["median_distance_mm"] == pytest.approx(distance, abs=0.06)


@pytest.mark.parametrize("name", READ_BY_MNE)
def test_read_public_file_agrees_with_mne(files, name):
    import mne
    from mne.preprocessing import nirs

    raw = mne.io.read_raw_snirf(files[name], verbose="error")
    recording = read_without_warnings(files[name])
    density = dk.fnirs.optical_density(recording.data)
    reference_density = nirs.optical_density(raw, verbose="error").get_data()
    rows = zip(
        raw.ch_names,
        raw.get_data(),
        reference_density,
        nirs.source_detector_distances(raw.info),
        strict=True,
    )
    for label, intensity, expected, metres in rows:
        channel, wavelength = label.replace("_", "").split()
        selection = {"channel": channel, "wavelength": float(wavelength)}
        np.testing.assert_array_equal(recording.data.sel(selection), intensity)
        if intensity.min() > 0:
            np.testing.assert_allclose(density.sel(selection), expected, atol=1e-10)
        assert recording.distances.sel(channel=channel) == pytest.approx(1000 * metres)
    assert recording.data.size == reference_density.size
    assert recording.rate == pytest.approx(raw.info["sfreq"])
    # MNE's clock starts at the first sample, and dotkit keeps the file's.
    onsets = recording.events.onset - recording.data.time[0].item()
    np.testing.assert_allclose(onsets, raw.annotations.onset, atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_read_unsupported_public_file_names_cause(files, name):
    with pytest.raises(dk.InputError, match=EXPECTED_ERRORS[name]):
        read_without_warnings(files[name])


def test_read_cedalion_export_equals_original(files):
    original, copy = (
        read_without_warnings(files[name]) for name in (READ_BY_MNE[0], "cedalion_rewrite.snirf")
    )
    np.testing.assert_array_equal(
        copy.data.sel(channel=original.data.channel.values), original.data
    )


def test_block_average_tapping_peak_channel(files):
    recording = dk.fnirs.read(files["uNTS_FingerTap_Subj01.nirs"])
    clean = dk.fnirs.preprocess(recording, band=(0.01, 0.3), short_distance=None)
    change = dk.fnirs.block_average(clean, (-3, 12)).sel(channel="S1D11", time=slice(5, 12))
    path = 6 * recording.distances.sel(channel="S1D11")
    concentration = dk.spectra.unmix(change.mean("time") / path)
    np.testing.assert_allclose(concentration[0], [1.63, -0.65], atol=0.05)


def test_preprocess_tapping_excludes_saturated_short_channels(files):
    recording = dk.fnirs.read(files["uNTS_FingerTap_Subj01.nirs"])
    quality = dk.fnirs.channel_quality(recording)
    at_ceiling = (quality.mean_intensity > 999_000).any("wavelength")
    np.testing.assert_array_equal(["saturated" in r for r in quality.reason.values], at_ceiling)
    assert dk.fnirs.preprocess(recording).data.short_channels == ["S1D13", "S5D5"]
