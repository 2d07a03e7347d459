from dataclasses import fields

import numpy as np
import pytest
import xarray as xr
from scipy import signal

import dotkit as dk
from dotkit.fnirs import NoiseLevels, physiological_noise
from tests.fnirs import factories

PROBE = factories.make_recording().probe
SILENCE = dict.fromkeys((level.name for level in fields(NoiseLevels)), 0.0)


def build_levels(**levels):
    return physiological_noise(PROBE, 2000, 5, levels=NoiseLevels(**SILENCE | levels))


@pytest.mark.parametrize(("part", "hertz"), [("pulse", 1.1), ("breathing", 0.25), ("mayer", 0.09)])
def test_physiological_noise_rhythms_have_nominal_frequencies(part, hertz):
    frequency, power = signal.welch(build_levels(**{part: 1})[0, 1].values, 5, nperseg=500)
    assert frequency[power.argmax()] == pytest.approx(hertz, rel=0.15)


def test_physiological_noise_matches_requested_levels():
    assert build_levels(detector=0.002)[0].std() == pytest.approx(0.002 * np.sqrt(2.5), rel=0.03)
    deep = build_levels(deep=1.0)
    assert not deep.sel(channel="S1D3").any()
    assert deep.sel(channel="S1D1").any()


def test_short_channel_regression_removes_systemic_waves():
    noise = build_levels(pulse=0.4, breathing=0.2, mayer=0.4, slow=0.5)
    left = dk.fnirs.regress_short_channels(noise, PROBE.distances < 15)
    assert left.std("time").max() < 1e-9 * noise.std("time").min()


def test_physiological_noise_is_seeded_and_band_limited():
    first, again, other = (physiological_noise(PROBE, 100, 1, seed=seed) for seed in (1, 1, 2))
    xr.testing.assert_identical(first, again)
    assert not first.equals(other)
    unaliased = physiological_noise(PROBE, 100, 1, levels=NoiseLevels(**SILENCE | {"pulse": 1}))
    assert not unaliased.any()


def compute_band_levels(density, recording):
    """The median SD in five bands, on the short and on the 30 mm channels."""
    frequency, power = signal.welch(density.values, recording.rate, nperseg=750)
    bands = np.digitize(frequency, [0.01, 0.06, 0.15, 0.5], right=True)
    levels = np.stack([np.sqrt(power[..., bands == k].sum(axis=-1)) for k in range(5)], axis=-1)
    short = recording.distances.values < 15
    return [np.median(levels[overrides], axis=(0, 1)) for overrides in (short, ~short)]


def test_physiological_noise_defaults_match_real_recordings(data):
    recordings = [dk.fnirs.read(path) for path in sorted((data / "fnirs/open/motor").iterdir())]
    real = [
        compute_band_levels(dk.fnirs.optical_density(level.data), level) for level in recordings
    ]
    simulated = [
        compute_band_levels(physiological_noise(level.probe, 391, 5, seed=seed), level)
        for seed, level in enumerate(recordings)
    ]
    np.testing.assert_allclose(np.median(simulated, axis=0), np.median(real, axis=0), rtol=0.35)


def test_example_has_bad_channel_dropout_and_simulated_flag(head):
    recording = dk.fnirs.example()
    assert recording.simulated
    assert (recording.distances < 15).sum() == 8
    assert np.linalg.norm(recording.probe.landmarks["NAS"] - head.landmarks["NAS"]) > 50
    clean = dk.fnirs.preprocess(recording)
    assert [reason.split()[0] for reason in clean.dropped.reason] == ["noisy:"]
    assert clean.bad_spans[["duration", "reason"]].values.tolist() == [[pytest.approx(4.9), "dark"]]
    xr.testing.assert_identical(recording.data, dk.fnirs.example().data)


def test_example_average_equals_forward_projected_truth(head):
    recording, truth = dk.fnirs.example(seed=3), dk.fnirs.example_truth()
    active = truth.isel(vertex=truth.values[0] > 0)
    centre = [active[axis].mean() for axis in "xyz"]
    assert np.linalg.norm(np.subtract(centre, (-38, -22, 58))) < 10
    evoked = dk.fnirs.block_average(dk.fnirs.preprocess(recording))[0].sel(time=slice(9, 12))
    sensitivity = dk.light.sensitivity(head, dk.geometry.register(recording.probe, head))
    change = dk.spectra.mix(truth, recording.probe.wavelengths)
    expected = xr.dot(sensitivity, change, dim="vertex")
    actual = evoked.mean("time")
    assert xr.corr(actual, expected) > 0.85
    assert actual.max() == pytest.approx(expected.max(), rel=0.25)
