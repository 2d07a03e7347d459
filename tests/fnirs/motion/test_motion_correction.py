"""Quality measures, motion correction and Beer-Lambert, against MNE and against known signals."""

import warnings
from dataclasses import replace

import mne
import numpy as np
import pytest
from mne.preprocessing import nirs

import dotkit as dk
from tests.fnirs import factories

TIME = np.arange(3000) / 10
PULSE = np.sin(2 * np.pi * 1.1 * TIME)


def build_recording(density):
    recording = factories.make_recording(300, 10.0)
    return replace(recording, data=recording.data.copy(data=np.exp(-density)))


def align_mne_channels(raw, values, data):
    suffixes = [
        f"{x:g}" if "wavelength" in data.dims else x.lower() for x in data[data.dims[1]].values
    ]
    pairs = zip(data.source.values, data.detector.values, strict=True)
    return values[[[raw.ch_names.index(f"{s}_{d} {x}") for x in suffixes] for s, d in pairs],]


@pytest.mark.parametrize(
    "name",
    [
        "open/snirf/snirf2bids_inclusion.snirf",
        "open/snirf/spec_neuro_run01.snirf",
        "gpl/snirf/pysnirf2_v120dev.snirf",
        "reference-only/nirx/nirscout_15_2_short",
    ],
)
def test_tddr_sci_and_beer_lambert_equal_mne(data, name):
    path = data / "fnirs" / name
    with warnings.catch_warnings(action="ignore"), mne.use_log_level("error"):
        recording = dk.fnirs.read(path)
        raw = nirs.optical_density(
            (mne.io.read_raw_nirx if path.is_dir() else mne.io.read_raw_snirf)(path)
        )
        index, repaired, haemoglobin = (
            nirs.scalp_coupling_index(raw),
            nirs.tddr(raw),
            nirs.beer_lambert_law(raw),
        )
    density = dk.fnirs.optical_density(recording.data)
    np.testing.assert_allclose(
        density, align_mne_channels(raw, raw.get_data(), density), atol=1e-10
    )
    expected = align_mne_channels(raw, index, density)[:, 0]
    np.testing.assert_allclose(dk.fnirs.scalp_coupling_index(density), expected, atol=1e-6)
    expected = align_mne_channels(raw, repaired.get_data(), density)
    np.testing.assert_allclose(dk.fnirs.tddr(density), expected, atol=1e-8)
    actual = dk.fnirs.haemoglobin(recording).data
    # MNE rounds ln(10) to 2.303.
    expected = (
        1e6 * align_mne_channels(haemoglobin, haemoglobin.get_data(), actual) * 2.303 / np.log(10)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("rate", [3.0, 3.90625, 5.0, 7.8125, 10.0, 12.5, 25.0, 62.5])
def test_scalp_coupling_index_uses_mne_filter_at_any_rate(rate):
    recording = factories.make_recording(60, rate)
    density = dk.fnirs.optical_density(recording.data)
    edges = {"l_trans_bandwidth": 0.3, "h_trans_bandwidth": 0.3, "verbose": "error"}
    pulse = mne.filter.filter_data(density.values, rate, 0.7, 1.5 if rate > 3.6 else None, **edges)
    expected = [np.corrcoef(item)[0, 1] for item in pulse]
    np.testing.assert_allclose(dk.fnirs.scalp_coupling_index(density), expected, atol=1e-9)


def test_signal_quality_distinguishes_pulse_noise_and_saturation():
    noise = np.random.default_rng(0).normal(size=(4, 2, len(TIME)))
    density = 0.01 * PULSE + 1e-4 * noise
    density[2] = 0.01 * noise[2]
    density[3] = np.maximum(density[3], 0)
    recording = build_recording(density)
    quality = dk.fnirs.signal_quality(recording, min_coupling=0.75)
    assert quality.sci[0] > 0.999 and abs(quality.sci[2]) < 0.2
    assert quality.peak_power[0] == pytest.approx(0.5, abs=0.02) and quality.peak_power[2] < 0.1
    assert quality.snr[0] == pytest.approx(-20 * np.log10(0.01 / 2**0.5), abs=0.1)
    np.testing.assert_allclose(quality.saturation, [0, 0, 0, 0.5], atol=0.01)
    dropped = dk.fnirs.preprocess(recording, min_coupling=0.75).dropped
    assert dropped.channel.tolist() == ["S2D1", "S2D2"]
    assert "poor contact" in dropped.reason[0] and "saturated" in dropped.reason[1]
    assert len(dk.fnirs.to_table(quality)) == 8


def test_signal_quality_at_low_sampling_rate_omits_pulse_metrics():
    slow = factories.make_recording(rate=1.0)
    assert dk.fnirs.signal_quality(slow).sci.isnull().all()
    with pytest.raises(dk.InputError, match="rate over 2 Hz"):
        dk.fnirs.preprocess(slow, min_coupling=0.5)


@pytest.mark.parametrize(
    ("method", "shift"), [("tddr", 0), ("tddr", 1), ("spline", 0), ("spline", 1), ("wavelet", 0)]
)
def test_correct_motion_removes_simulated_artefacts(method, shift):
    truth = 0.01 * np.sin(0.3 * TIME) + 0.003 * PULSE
    truth += np.random.default_rng(0).normal(0, 1e-3, len(TIME))
    artefact = 0.3 * np.exp(-(((TIME - 100) / 0.6) ** 2)) + 0.1 * shift * np.tanh(2 * (TIME - 200))
    series = factories.make_series(np.array([truth + artefact, truth, truth * np.nan]), TIME)
    moving = dk.fnirs.detect_motion(series).values
    assert moving[0, 1000] and moving[0, 2000] == shift and moving[0].mean() < 0.05
    assert not moving[1:].any()
    before = series.copy()
    corrected = dk.fnirs.correct_motion(series.T, method).T.values
    assert np.std(corrected[0] - truth) < 0.4 * np.std(artefact)
    # TDDR shrinks clean signal too.
    assert np.std(corrected[1] - truth) < (0.4 if method == "tddr" else 0.05) * np.std(truth)
    assert np.isnan(corrected[2]).all() and series.equals(before)


def test_haemoglobin_inverts_beer_lambert_at_three_wavelengths():
    base, factors = factories.make_recording(), {690.0: 6.5, 780.0: 6.0, 850.0: 5.0}
    truth = base.data.rename(wavelength="chromo").assign_coords(chromo=["HbO", "HbR"])
    density = dk.spectra.mix(truth, list(factors)) * base.distances
    density *= np.array(list(factors.values()))[:, None]
    recording = replace(base, data=density, kind="optical_density")
    np.testing.assert_allclose(
        dk.fnirs.haemoglobin(recording, pathlength_factor=factors).data, truth
    )
    with pytest.raises(dk.InputError, match="each of 690"):
        dk.fnirs.haemoglobin(recording, pathlength_factor={690: 6})


def test_nearest_short_channel_removes_local_scalp_signal():
    base = factories.make_recording(300, 10.0)
    detectors = base.probe.detectors | {"D1": [25, 0, 5], "D2": [60, 8, 5]}
    scalps = np.random.default_rng(0).normal(0, 0.01, (2, 2, len(TIME)))
    recording = replace(
        build_recording(scalps[[0, 0, 1, 1]]), probe=replace(base.probe, detectors=detectors)
    )
    nearest, mean = (
        dk.fnirs.preprocess(recording, short_channels=item, band=None).data.std("time")
        for item in ("nearest", "mean")
    )
    assert nearest.max() < 1e-12 and mean.min() > 0.005


def test_glm_is_independent_of_chunk_size(monkeypatch):
    def run_analysis():
        clean = dk.fnirs.preprocess(
            factories.make_recording(), motion="tddr", band=None, short_distance=None
        )
        return dk.fnirs.glm(dk.fnirs.haemoglobin(clean), short_channels="nearest", duration=10)

    unchunked = run_analysis()
    monkeypatch.setattr("dotkit.fnirs.signals.chunked_apply.LARGE_CHUNK_SIZE", 2)
    np.testing.assert_allclose(run_analysis().t, unchunked.t, rtol=1e-6)


def test_spline_correction_removes_shift_at_all_wavelengths():
    noise = np.random.default_rng(0).normal(0, 1e-4, (2, len(TIME)))
    truth = factories.make_series(np.outer([0.001, 0.02], PULSE) + noise, TIME)
    truth = truth.rename({truth.dims[0]: "wavelength"})
    shifted = truth + 0.05 * (truth.time > 200)
    assert not dk.fnirs.detect_motion(shifted[1]).any()
    error = dk.fnirs.spline_correction(shifted) - truth
    steps = error.sel(time=slice(210, None)).mean("time") - error.sel(time=slice(190)).mean("time")
    assert abs(steps).max() < 0.005
