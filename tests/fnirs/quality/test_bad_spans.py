import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import dotkit as dk
from dotkit_widgets.reports import reconstruction_report
from tests.fnirs import factories

UNFILTERED = {"band": None, "short_distance": None}


@pytest.fixture(scope="module")
def example():
    return dk.fnirs.example()


def overwrite_samples(recording, index, value):
    data = recording.data.copy()
    data.values[index] = value
    return replace(recording, data=data)


def fit_tapping(recording):
    haemoglobin = dk.fnirs.haemoglobin(dk.fnirs.preprocess(recording, **UNFILTERED))
    return dk.fnirs.glm(haemoglobin).effect.sel(chromo="HbO", channel="S3D5").item()


def test_bad_mask_includes_both_ends_and_the_nearest_sample():
    spans = {"onset": [1.0, 3.05, 900], "duration": [0.4, 0, 5], "channel": ["", "S2D1", ""]}
    mask = replace(factories.make_recording(), bad_spans=spans).bad_mask
    assert np.flatnonzero(mask.sel(channel="S1D1")).tolist() == [5, 6, 7]
    assert np.flatnonzero(mask.sel(channel="S2D1")).tolist() == [5, 6, 7, 15]


@pytest.mark.parametrize(
    "spans",
    [{"start": [1]}, {"onset": [1], "duration": [-1]}, {"onset": [1], "channel": ["S9D9"]}],
)
def test_recording_rejects_invalid_bad_spans(spans):
    with pytest.raises(dk.InputError, match="bad_spans must"):
        replace(factories.make_recording(), bad_spans=spans)


@pytest.mark.parametrize(
    ("value", "reason"),
    [(np.nan, "missing"), (0, "dark"), (1e-3, "dark"), (1.1, "saturated"), (1.001, "constant")],
)
def test_preprocess_converts_faults_to_spans(value, reason):
    recording = overwrite_samples(factories.make_recording(), np.s_[2, 1, 500:600], value)
    clean = dk.fnirs.preprocess(recording)
    assert clean.dropped.empty and np.isfinite(clean.data).all()
    assert clean.bad_spans.values.tolist() == [[100, pytest.approx(19.8), "S2D1", reason]]


@given(
    st.integers(0, 1700), st.integers(1, 300), st.sampled_from([None, "tddr", "spline", "wavelet"])
)
def test_preprocess_ignores_the_values_in_a_marked_span(start, length, motion):
    spans = {"onset": [start / 5], "duration": [(length - 1) / 5]}
    recording = replace(factories.make_recording(), bad_spans=spans)
    corrupted = overwrite_samples(recording, np.s_[..., start : start + length], 7.0)
    expected, actual = (dk.fnirs.preprocess(r, motion=motion).data for r in (recording, corrupted))
    xr.testing.assert_allclose(actual, expected)


def test_preprocess_marks_clipped_heartbeats_as_one_span():
    recording = factories.make_recording()
    time = recording.data.time.values
    pulse = 1 + 0.02 * np.sin(2 * np.pi * 0.9 * time) + 0.05 * np.exp(-(((time - 200) / 30) ** 2))
    recording = overwrite_samples(recording, 0, np.minimum(pulse, 1.05))
    onset, duration, channel, reason = dk.fnirs.preprocess(recording).bad_spans.values[0]
    assert (channel, reason) == ("S1D1", "saturated")
    assert onset < 185 and onset + duration > 215


def test_preprocess_accepts_the_constant_baseline_of_a_noiseless_simulation():
    recording = factories.make_recording()
    response = dk.response.to_events(recording.data.time, [100, 250], 10)
    assert dk.fnirs.preprocess(
        overwrite_samples(recording, ..., 1 - 0.02 * response)
    ).bad_spans.empty


def test_channel_quality_ignores_drift_and_level_shifts(example):
    time = example.data.time
    gain = (1.15 - 0.3 * time / time[-1]) * xr.where(time > 401.3, 1.5, 1)
    drifting = replace(example, data=example.data * gain)
    xr.testing.assert_equal(*(dk.fnirs.channel_quality(r).good for r in (drifting, example)))
    assert not dk.fnirs.channel_quality(drifting, variant="original").good.any()
    assert fit_tapping(drifting) == pytest.approx(fit_tapping(example), rel=0.1)
    with pytest.warns(dk.DataWarning, match="overlaps a bad span"):
        actual = dk.fnirs.block_average(dk.fnirs.preprocess(drifting))
    expected = dk.fnirs.block_average(dk.fnirs.preprocess(example))
    assert abs(actual - expected).max() < 0.3 * abs(expected).max()


@pytest.mark.parametrize(
    "name", ["open/vendors/artinis_brite_tapping.snirf", "gpl/vendors/hitachi_3x11.csv"]
)
def test_channel_quality_keeps_real_channels_with_a_pulse(data, name):
    with warnings.catch_warnings(action="ignore", category=dk.DataWarning):
        recording = dk.fnirs.read(data / "fnirs" / name)
    quality = dk.fnirs.signal_quality(replace(recording, excluded=()))
    has_pulse = quality.sci > 0.75
    assert has_pulse.mean() > 0.8 and quality.good[has_pulse].all()


def test_preprocess_keeps_a_large_response_that_reverts(data):
    recording = dk.fnirs.read(data / "fnirs/open/snirf/spec_Simple_Probe.snirf")
    assert dk.fnirs.preprocess(recording).bad_spans.empty


@pytest.mark.parametrize(
    "step",
    [
        lambda data: dk.fnirs.band_pass(data, (0.01, 0.1)),
        dk.fnirs.tddr,
        dk.fnirs.spline_correction,
        dk.fnirs.wavelet_correction,
        lambda data: dk.fnirs.optical_density(np.exp(-data)),
        lambda data: dk.fnirs.regress_short_channels(data, data.channel == data.channel[-1]),
    ],
)
def test_array_steps_confine_nan_to_its_sample(example, step):
    density = dk.fnirs.optical_density(example.data[[0, 2, -1], :, :3000])
    incomplete = density.where(density.time != 25)
    expected, actual = step(density), step(incomplete)
    assert not actual.drop_sel(time=25).isnull().any() and actual.sel(time=25).isnull().all()
    assert abs(actual - expected).max() < 0.25 * density.std()


def test_block_average_omits_trials_by_channel():
    recording = factories.make_recording(onsets=(50, 130, 210, 290))
    time = recording.data.time.values
    response = sum(
        k * (abs(time - onset - 5) < 3) for k, onset in enumerate((50, 130, 210, 290), 1)
    )
    spans = {"onset": [60, 291], "duration": [0, 5], "channel": ["", "S2D1"]}
    recording = replace(
        overwrite_samples(recording, ..., response), bad_spans=spans, excluded=("S2D2",)
    )
    recording.data[0, :, 675] = np.nan  # One missing sample is interpolated.
    with pytest.warns(dk.DataWarning, match="Left out 1 of 4 events, at 50 s: .* bad span"):
        evoked = dk.fnirs.block_average(recording)
    assert evoked.trials.item() == 3 and evoked.channel_trials.values.tolist() == [[3, 3, 2]]
    np.testing.assert_allclose(evoked.sel(time=5.0)[0, :, 0], [3, 3, 2.5])


def test_trial_noise_scales_with_each_channels_trial_count():
    values = np.random.default_rng(0).normal(size=(16, 2, 4000))
    values[4:, 1] = np.nan
    epochs = xr.DataArray(
        values, {"trial_type": ("epoch", ["a"] * 16)}, ("epoch", "channel", "time")
    )
    std = dk.fnirs.trial_noise(epochs).std(("epoch", "time"))
    np.testing.assert_allclose(std, [[16**-0.5, 4**-0.5]], rtol=0.03)


def test_fit_glm_equals_least_squares_on_the_valid_samples():
    time, rng = np.arange(1500) / 5, np.random.default_rng(0)
    events = pd.DataFrame({"onset": np.arange(10, 270, 26.3), "duration": 8.0})
    design = dk.fnirs.design_matrix(time, events)
    values = design.values[:, 0] + rng.normal(size=1500)
    values[rng.random(1500) < 0.05] = values[300:500] = np.nan
    actual = dk.fnirs.fit_glm(factories.make_series(values, time), design, order=0, robust=False)
    expected = sm.OLS(values, design.values, missing="drop").fit()
    np.testing.assert_allclose(
        [actual.effect[0], actual.p[0]], [expected.params[0], expected.pvalues[0]]
    )


@pytest.mark.parametrize("missing_fraction", [0.002, 0.1])
def test_fit_glm_false_positive_rate_with_missing_samples(missing_fraction):
    time, rng = np.arange(1500) / 5, np.random.default_rng(2)
    events = pd.DataFrame({"onset": np.arange(10, 270, 26.3), "duration": 8.0})
    values = signal.lfilter([1], [1, -1.5, 0.56], rng.normal(size=(1000, 1500)))
    values[rng.random(values.shape) < missing_fraction] = values[:, 400:700] = np.nan
    assert (
        0.03
        < (dk.fnirs.glm(factories.make_series(values, time), events=events).p < 0.05).mean()
        < 0.07
    )


def test_glm_gives_nan_for_a_condition_inside_a_bad_span():
    events = pd.DataFrame({"onset": [50, 130, 210], "duration": 10, "trial_type": list("aab")})
    clean = dk.fnirs.preprocess(factories.make_recording(), band=None)
    fit = dk.fnirs.glm(replace(clean, events=events, bad_spans={"onset": [205], "duration": [40]}))
    assert dk.fnirs.contrast(fit, "b").p.isnull().all()
    assert dk.fnirs.contrast(fit, "a").p.notnull().all()


def test_glm_omits_excluded_channels(example):
    haemoglobin = dk.fnirs.haemoglobin(dk.fnirs.preprocess(example, **UNFILTERED))
    excluded = tuple(haemoglobin.data.channel.values[[0, -1]])
    expected = dk.fnirs.glm(replace(haemoglobin, data=haemoglobin.data[1:-1]))
    actual = dk.fnirs.glm(
        replace(overwrite_samples(haemoglobin, np.s_[[0, -1], :, ::7], 200), excluded=excluded)
    )
    xr.testing.assert_identical(actual, expected)


def test_preprocess_replaces_a_missing_short_channel_by_the_others(example):
    short_index = np.flatnonzero(example.distances < 15)
    expected = dk.fnirs.preprocess(example).data
    actual = dk.fnirs.preprocess(
        overwrite_samples(example, np.s_[short_index[0], :, 2000:3000], np.nan)
    )
    assert (actual.data - expected).std() < 0.1 * expected.std()
    actual = dk.fnirs.preprocess(
        overwrite_samples(example, np.s_[short_index, :, 2000:3000], np.nan)
    )
    assert actual.bad_mask[:, 2000:3000].all() and not actual.bad_mask[:, :2000].any()


def test_reconstruct_omits_and_reports_a_saturated_stretch(example):
    saturated = overwrite_samples(
        example, np.s_[:24, :, 2000:5000], example.data.values[:24].max(-1, keepdims=True)
    )
    with pytest.warns(dk.DataWarning, match="overlaps a bad span"):
        prepared = dk.workflow.prepare(saturated)
    onsets = example.events.onset
    reference = dk.workflow.prepare(
        replace(example, events=example.events[(onsets < 178) | (onsets > 508)])
    )
    assert prepared.evoked.trials == reference.evoked.trials
    assert (prepared.evoked - reference.evoked).std() < 0.2 * reference.evoked.std()
    image = dk.workflow.reconstruct(prepared, "minimum_norm")
    assert "saturated" in reconstruction_report(prepared, image)


def test_cortical_glm_and_decoding_omit_bad_spans(example):
    marked = replace(example, bad_spans={"onset": [200], "duration": [100]})
    frames = dk.decoding.Pipeline().run(marked).frames
    assert frames.sel(time=slice(201, 299)).isnull().all() and frames[:195].notnull().all()
    expected, actual = (dk.workflow.cortical_glm(r).effect for r in (example, marked))
    assert actual.max().item() == pytest.approx(expected.max().item(), rel=0.15)


def test_resample_does_not_alias():
    time = np.arange(6000) / 10
    slow, pulse = np.sin(2 * np.pi * 0.05 * time), np.sin(2 * np.pi * 1.05 * time)
    actual = dk.fnirs.resample(factories.make_series(slow + pulse, time), 1)
    np.testing.assert_allclose(actual[20:-20], slow[::10][20:-20], atol=1e-3)


def test_regress_out_equals_least_squares_on_the_valid_samples():
    rng, time = np.random.default_rng(0), np.arange(300.0)
    nuisance, values = rng.normal(3, 1, (2, 300))
    values += 2 * nuisance
    values[20:90] = nuisance[200:230] = np.nan
    actual = dk.fnirs.regress_out(
        factories.make_series(values, time), factories.make_series(nuisance, time)
    )
    expected = sm.OLS(values, np.c_[np.ones(300), nuisance], missing="drop").fit()
    np.testing.assert_allclose(actual.dropna("time"), expected.resid + expected.model.endog.mean())
