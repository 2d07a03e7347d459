"""The GLM on events without a duration, and on data that were filtered elsewhere."""

import warnings
from dataclasses import replace

import mne
import numpy as np
import pandas as pd
import pytest
from scipy import signal

import dotkit as dk
from tests.fnirs import factories

TIME = np.arange(1200) / 2
ONSETS = np.random.default_rng(0).uniform(35, 45, 14).cumsum() - 25
EVENTS = pd.DataFrame({"onset": ONSETS, "trial_type": ["a", "b"] * 7})


def simulate_noise(series_count, seed=0):
    return signal.lfilter(
        [1], [1, -0.9], np.random.default_rng(seed).normal(size=(series_count, 1200))
    )


def preprocess_unfiltered(recording):
    return dk.fnirs.haemoglobin(dk.fnirs.preprocess(recording, band=None, short_distance=None))


@pytest.fixture(scope="module")
def haemoglobin():
    return preprocess_unfiltered(dk.fnirs.example())


def test_glm_estimates_a_duration_for_each_condition():
    response = dk.response.to_events(TIME, ONSETS, [4, 20] * 7)
    series = factories.make_series(10 * response + simulate_noise(12), TIME)
    with pytest.warns(dk.DataWarning, match="a: 4 s, b: 20 s"):
        fit = dk.fnirs.glm(series, events=EVENTS)
    assert fit.estimated_durations == {"a": 4.0, "b": 20.0}
    reference = dk.fnirs.glm(series, events=EVENTS, duration={"a": 4, "b": 20})
    np.testing.assert_allclose(fit.effect, reference.effect)
    np.testing.assert_allclose(fit.effect.mean(fit.effect.dims[1]), 10, rtol=0.1)
    assert (fit.p > reference.p).all()
    np.testing.assert_allclose(dk.fnirs.contrast(fit, "a").p, fit.p.sel(regressor="a"))


@pytest.mark.filterwarnings("ignore:The events have no duration")
def test_glm_false_positive_rate_holds_despite_the_search():
    events = EVENTS.assign(trial_type="a")
    # One series is the worst case: it alone selects the duration on which it is tested.
    fits = [
        dk.fnirs.glm(factories.make_series(row, TIME), events=events) for row in simulate_noise(150)
    ]
    assert np.mean([fit.p < 0.05 for fit in fits]) < 0.07
    assert np.mean([abs(fit.t) > 2 for fit in fits]) > 0.12


def test_glm_finds_the_real_tapping_response_without_a_duration(data):
    path = data / "fnirs/open/motor/homer3_subj3_FingerTapping_09302013.nirs"
    with warnings.catch_warnings(action="ignore", category=dk.DataWarning):
        recording = dk.fnirs.read(path)
        fit = dk.fnirs.glm(preprocess_unfiltered(recording)).sel(chromo="HbO").squeeze()
        smoothed = dk.fnirs.preprocess(recording, band=(None, 0.5))
        evoked = dk.fnirs.block_average(dk.fnirs.haemoglobin(smoothed))
    best = fit.sel(channel=abs(fit.t).idxmax("channel").item())
    peak = evoked.sel(chromo="HbO", channel=best.channel.item()).max().item()
    assert best.t > 7 and 0.5 < best.effect / peak < 2


def test_design_matrix_requires_a_duration():
    with pytest.raises(dk.InputError, match="duration is required, because events of a, b"):
        dk.fnirs.design_matrix(TIME, EVENTS)
    impulses = dk.fnirs.design_matrix(TIME, EVENTS, duration=0).sel(regressor="a")
    np.testing.assert_allclose(impulses, dk.response.to_events(TIME, ONSETS[::2]))


@pytest.mark.parametrize("band", [(0.01, 0.1), (None, 0.2), (0.05, 0.7)])
def test_glm_recognises_fir_filters_without_a_history(haemoglobin, band):
    values = mne.filter.filter_data(
        haemoglobin.data.values, 10, *band, h_trans_bandwidth=0.05, verbose=False
    )
    with pytest.raises(dk.InputError, match=r"spectrum shows a .*-pass filter"):
        dk.fnirs.glm(replace(haemoglobin, data=haemoglobin.data.copy(data=values)))


def test_glm_recognises_a_high_pass_filter_without_a_history(haemoglobin):
    data = dk.fnirs.band_pass(haemoglobin.data, (0.01, None)).drop_attrs()
    with pytest.raises(dk.InputError, match="spectrum shows a high-pass"):
        dk.fnirs.glm(replace(haemoglobin, data=data))


def test_glm_recognises_a_real_filtered_export(data):
    with warnings.catch_warnings(action="ignore", category=dk.DataWarning):
        recording = dk.fnirs.read(data / "fnirs/reference-only/snirf/satori_hb.snirf")
    with pytest.raises(dk.InputError, match="low-pass filter"):
        dk.fnirs.glm(recording)


@pytest.mark.parametrize("has_history", [True, False])
def test_glm_accepts_a_low_pass_filter_above_the_haemodynamic_band(haemoglobin, has_history):
    data = dk.fnirs.band_pass(haemoglobin.data, (None, 1.0), order=6)
    data = data if has_history else data.drop_attrs()
    expected, actual = (
        dk.fnirs.glm(recording).sel(channel="S3D5", chromo="HbO")
        for recording in (haemoglobin, replace(haemoglobin, data=data))
    )
    np.testing.assert_allclose(
        [actual.effect, actual.se], [expected.effect, expected.se], rtol=0.15
    )


def test_preprocess_keeps_the_filter_history():
    filtered = dk.fnirs.preprocess(
        factories.make_recording(), band=(0.01, 0.5), short_distance=None
    )
    again = dk.fnirs.preprocess(filtered, band=(None, 2.0))
    with pytest.raises(dk.InputError, match=r"history shows a high-pass filter at 0\.01 Hz"):
        dk.fnirs.glm(dk.fnirs.haemoglobin(dk.fnirs.preprocess(again, band=None)))


@pytest.mark.parametrize("band", ["alpha", 3, {"name": "NIR"}, '"NIR"'])
def test_glm_ignores_a_users_band_attribute(band):
    series = factories.make_series(simulate_noise(1), TIME)
    expected = dk.fnirs.glm(series, events=EVENTS, duration=5)
    assert dk.fnirs.glm(series.assign_attrs(band=band), events=EVENTS, duration=5).equals(expected)


@pytest.mark.parametrize("duration", [None, 10])
def test_glm_agrees_between_two_formats_of_one_run(data, duration):
    # The SNIRF copy has Homer3's default duration, and three onsets that were moved by 1.2 s.
    names = [
        "gpl/snirf/pysnirf2_v120dev.snirf",
        "open/motor/homer3_subj1_Fingertapping_08212013.nirs",
    ]
    with warnings.catch_warnings(action="ignore", category=dk.DataWarning):
        recordings = [preprocess_unfiltered(dk.fnirs.read(data / "fnirs" / name)) for name in names]
        first, second = (
            dk.fnirs.glm(r, duration=duration).effect.values.ravel() for r in recordings
        )
    assert np.corrcoef(first, second)[0, 1] > 0.95
    assert np.linalg.norm(first) == pytest.approx(np.linalg.norm(second), rel=0.15)


def test_glm_estimates_in_place_of_a_writers_default_duration():
    series = factories.make_series(
        10 * dk.response.to_events(TIME, ONSETS, 10) + simulate_noise(12), TIME
    )
    events = EVENTS.assign(duration=5, default_duration=5)
    with pytest.warns(dk.DataWarning, match=r"writer's default, .*a: 10 s, b: 10 s"):
        dk.fnirs.glm(series, events=events)
    assert "estimated_durations" not in dk.fnirs.glm(series, events=events, duration=5).attrs


def test_glm_models_a_real_block_and_not_its_transients(data):
    # The file states 5 s. Rest markers follow each onset after 15 s, and the plateau lasts 20 s.
    with warnings.catch_warnings(action="ignore", category=dk.DataWarning):
        recording = dk.fnirs.read(data / "fnirs/open/vendors/artinis_brite_tapping.snirf")
        events = recording.events[recording.events.trial_type == "Fingertapping"]
        fit = dk.fnirs.glm(preprocess_unfiltered(recording), events=events)
    assert 12 <= fit.estimated_durations["Fingertapping"] <= 25
