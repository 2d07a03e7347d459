from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal

import dotkit as dk
from dotkit.fnirs import block_average, channel_quality, epochs, preprocess
from tests.fnirs import factories


def test_preprocess_equals_published_steps():
    recording = factories.make_recording(duration=2000)
    before = recording.data.copy()
    density = -np.log(before.values / before.values.mean(axis=2, keepdims=True))
    sections = signal.butter(3, (0.01, 0.1), "bandpass", fs=5, output="sos")
    clean = preprocess(recording)
    assert list(clean.data.channel) == ["S1D1", "S2D1", "S2D2"]
    for k, w in np.ndindex(3, 2):
        long, short = density[[0, 2, 3][k], w], density[1, w]
        expected = signal.sosfiltfilt(sections, long - np.polyfit(short, long, 1)[0] * short)
        np.testing.assert_allclose(clean.data[k, w, 4000:6000], expected[4000:6000], atol=1e-10)
    assert (clean.kind, clean.data.short_channels) == ("optical_density", ["S1D3"])
    xr.testing.assert_identical(recording.data, before)


@pytest.mark.parametrize(
    ("samples", "value", "reason"),
    [
        (slice(1200), np.nan, "missing: 60% of the samples"),
        (slice(1200), np.inf, "missing"),
        (slice(1200), 0, "dark"),
        (slice(1200), -1, "dark"),
        (slice(None), 2.5, "saturated"),
        (slice(None), np.resize([0.8, 1.2], 2000), "varies by 20.3%, over 8.0%"),
    ],
)
def test_preprocess_drops_only_the_faulty_channel(samples, value, reason):
    recording = factories.make_recording()
    expected = preprocess(recording).data.drop_sel(channel="S2D1")
    recording.data[2, 1, samples] = value
    clean = preprocess(recording)
    assert list(clean.dropped.channel) == ["S2D1"]
    assert reason in clean.dropped.reason[0]
    xr.testing.assert_allclose(clean.data, expected)


def test_preprocess_drops_long_and_excluded_channels():
    clean = preprocess(replace(factories.make_recording(), excluded=("S1D1",)), max_distance=28)
    assert clean.dropped.values.tolist() == [
        ["S1D1", "marked as bad"],
        ["S2D1", "too long: 30.0 mm, over 28 mm"],
    ]


def test_channel_quality_is_correct_and_round_trips(tmp_path):
    recording = factories.make_recording()
    quality = channel_quality(replace(recording, data=3 * recording.data))
    np.testing.assert_allclose(quality.mean_intensity, 3, 0.001)
    np.testing.assert_allclose(quality.variation, 0.01, 0.05)
    for name, result in {
        "quality": quality,
        "evoked": block_average(preprocess(recording)),
    }.items():
        dk.save(result, tmp_path / name)
        xr.testing.assert_identical(dk.load(tmp_path / name), result)


def test_preprocess_warns_without_good_short_channels():
    with pytest.warns(dk.DataWarning, match="Every short channel is bad"):
        clean = preprocess(replace(factories.make_recording(), excluded=("S1D3",)))
    assert clean.data.sizes["channel"] == 3


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"max_variation": 0.001}, r"Every channel is bad \(noisy: 4\).*max_variation"),
        ({}, {"max_distance": 10}, "Every long channel is bad"),
        ({}, {"short_distance": 40}, "Every channel is short"),
        ({"duration": 60}, {}, "requires at least 100 s of data, got 60 s"),
        ({"rate": 0.2}, {}, "below the Nyquist frequency, 0.1 Hz"),
    ],
)
def test_preprocess_errors_name_the_file(changes, options, message):
    with pytest.raises(dk.InputError, match=f"^synthetic.snirf: .*{message}"):
        preprocess(factories.make_recording(**changes), **options)


def test_epochs_align_to_exact_onset():
    time = np.arange(1000) / 5 + np.random.default_rng(0).uniform(-0.03, 0.03, 1000)
    events = pd.DataFrame({"onset": [100.07, 20.33], "trial_type": ["b", "a"]})
    cut = epochs(factories.make_series(3 * time, time), (-2, 5), baseline=None, events=events)
    assert list(cut.trial_type) == ["a", "b"]
    np.testing.assert_allclose(cut, 3 * (cut.onset + cut.time))


def test_block_average_recovers_simulated_responses():
    recording = factories.make_recording()
    time = recording.data.time.values
    events = pd.DataFrame({"onset": [50, 130, 210, 290], "trial_type": list("abaa")})
    response = 9 + sum(
        size * ((time > onset + 1) & (time < onset + 9))
        for onset, size in zip(events.onset, [1, -5, 2, 3], strict=True)
    )
    evoked = block_average(replace(recording, data=0 * recording.data + response, events=events))
    assert evoked.dims == ("trial_type", "channel", "wavelength", "time")
    assert (list(evoked.trials), evoked.time[0], evoked.time[-1]) == ([3, 1], -8, 22)
    np.testing.assert_allclose(evoked.sel(time=5.0)[:, 0, 0], [2, -5])
    assert abs(evoked.sel(time=slice(None, 0))).max() < 1e-12


def test_epochs_omits_events_near_ends_and_gaps():
    recording = factories.make_recording(onsets=(7.9, 8, 100, 200, 377.8, 378))
    data = recording.data.where(abs(recording.data.time - 210) > 2, drop=True)
    with pytest.warns(dk.DataWarning, match="Left out 3 of 6 events, at 7.9, 200, 378 s"):
        assert list(epochs(replace(recording, data=data)).onset) == [8, 100, 377.8]


@pytest.mark.parametrize(
    ("changes", "window", "message"),
    [
        ({"onsets": ()}, (-8, 22), "no events"),
        ({"onsets": (2, 399)}, (-8, 22), "No event can be used"),
        ({"duration": 20}, (-8, 22), "window must be shorter than the recording"),
        ({}, (22, -8), "start < end"),
        ({}, (2, 22), "no sample of the baseline"),
    ],
)
def test_block_average_rejects_invalid_input(changes, window, message):
    with pytest.raises(dk.InputError, match=f"^synthetic.snirf: .*{message}"):
        block_average(factories.make_recording(**changes), window)
