import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import signal, stats

import dotkit as dk
from tests.fnirs import factories

TIME = np.arange(1500) / 5
EVENTS = pd.DataFrame(
    {"onset": np.arange(10, 270, 26.3), "duration": 8.0, "trial_type": ["left", "right"] * 5}
)
DESIGN = dk.fnirs.design_matrix(TIME, EVENTS)


def simulate_noise(count, seed=0, taps=(1, -1.5, 0.56)):
    white = np.random.default_rng(seed).normal(size=(count, len(TIME)))
    return signal.lfilter([1], taps, white)


def read_unfiltered(path):
    with warnings.catch_warnings(action="ignore", category=dk.DataWarning):
        recording = dk.fnirs.read(path)
    return dk.fnirs.haemoglobin(dk.fnirs.preprocess(recording, band=None, short_distance=None))


def test_fit_glm_equals_statsmodels_ols_and_rlm():
    y = DESIGN.values[:, 0] + np.random.default_rng(0).standard_t(2, len(TIME))
    ordinary = dk.fnirs.fit_glm(factories.make_series(y, TIME), DESIGN, order=0, robust=False)
    reference = sm.OLS(y, DESIGN.values).fit()
    np.testing.assert_allclose(ordinary.p, reference.pvalues[:2], rtol=1e-8)
    difference = dk.fnirs.contrast(ordinary, {"left": 1, "right": -1})
    assert difference.t == pytest.approx(reference.t_test([1, -1, 0, 0, 0, 0]).tvalue.item())
    assert dk.fnirs.f_test(ordinary).p == pytest.approx(reference.f_test(np.eye(6)[:2]).pvalue)
    robust = dk.fnirs.fit_glm(factories.make_series(y, TIME), DESIGN, order=0)
    reference = sm.RLM(y, DESIGN.values, sm.robust.norms.TukeyBiweight()).fit()
    np.testing.assert_allclose(robust.effect, reference.params[:2], atol=1e-4)
    np.testing.assert_allclose(robust.se, reference.bse[:2], rtol=1e-3)


def test_fit_glm_approaches_gls_with_true_noise_model():
    y = simulate_noise(1)[0]
    fit = dk.fnirs.fit_glm(factories.make_series(y, TIME), DESIGN, robust=False)
    white = [
        signal.lfilter([1, -1.5, 0.56], 1, operand, axis=0)[2:] for operand in (y, DESIGN.values)
    ]
    assert fit.ar_order == 2
    np.testing.assert_allclose(fit.effect, sm.OLS(*white).fit().params[:2], atol=0.02)


def test_fit_glm_false_positive_rate_with_motion_artefacts():
    jumps = np.random.default_rng(1).random((600, len(TIME))) < 0.003
    data = factories.make_series(simulate_noise(600) + signal.lfilter([30], [1, -0.9], jumps), TIME)
    assert 0.03 < (dk.fnirs.fit_glm(data, DESIGN).p < 0.05).mean() < 0.075
    assert (dk.fnirs.fit_glm(data[:100], DESIGN, order=0).p < 0.05).mean() > 0.4


def test_glm_fir_and_derivative_bases_recover_shape_and_delay():
    left = pd.DataFrame({"onset": np.arange(10, 260, 53), "duration": 8.0})
    late = dk.response.to_events(TIME, left.onset + 0.5, 8)
    series = factories.make_series(late + 1e-2 * simulate_noise(1, taps=[1])[0], TIME)
    fit = dk.fnirs.glm(series, events=left, basis="derivative", order=0)
    np.testing.assert_allclose(fit.effect, [1, -0.5], atol=0.03)
    fit = dk.fnirs.glm(series, events=left, basis="fir", fir=(0, 36, 1), order=0, robust=False)
    expected = dk.response.to_events(np.arange(36) + 0.4, 0.5, 8)
    np.testing.assert_allclose(fit.effect, expected, atol=0.03)


@pytest.mark.parametrize("source", ["mean", "nearest", "aux"])
def test_glm_nuisance_regressors_remove_scalp_signal(source, tmp_path):
    base = factories.make_recording(300)
    scalp = 3 * DESIGN.values[:, 0] + simulate_noise(1, 5)[0]
    values = scalp + 0.01 * simulate_noise(8).reshape(4, 2, -1)
    values[0] += DESIGN.values[:, 1]
    values[1], values[3, 0, 7] = scalp, np.nan
    aux = {
        "pressure": factories.make_series(scalp, TIME),
        "unplugged": factories.make_series(0 * scalp, TIME),
    }
    recording = replace(
        base, data=base.data.copy(data=values), kind="optical_density", events=EVENTS, aux=aux
    )
    options = (
        {"aux": list(aux), "short_channels": None}
        if source == "aux"
        else {"short_channels": source}
    )
    recording = (
        replace(recording, data=recording.data.drop_sel(channel="S1D3"))
        if source == "aux"
        else recording
    )
    fit = dk.fnirs.glm(recording, **options)
    np.testing.assert_allclose(fit.effect[:, :2, 0], [[0, 0], [1, 0]], atol=0.1)
    np.testing.assert_allclose(fit.effect.sel(channel="S2D2"), 0, atol=0.1)
    dk.save(fit, tmp_path / "fit.nc")
    assert dk.load(tmp_path / "fit.nc").identical(fit)


def test_fdr_ignores_nan():
    p = np.random.default_rng(0).random(50) ** 3
    q = dk.fnirs.fdr(factories.make_series(np.r_[np.nan, p], np.arange(51)))
    np.testing.assert_allclose(q, np.r_[np.nan, stats.false_discovery_control(p)])


def test_glm_rejects_invalid_input():
    recording = factories.make_recording()
    clean = dk.fnirs.preprocess(recording, band=None)
    filtered = dk.fnirs.preprocess(recording)
    twins = pd.concat([EVENTS.assign(trial_type=name) for name in "ab"])
    for invalid, options, cause in [
        (recording, {}, "holds intensity"),
        (dk.fnirs.haemoglobin(filtered), {}, "band=None"),
        (replace(filtered, data=filtered.data.drop_attrs()), {}, "band=None"),
        (clean, {"events": twins}, "a, b are empty or cannot be told"),
        (clean, {"events": EVENTS.assign(onset=1e5)}, "No event falls"),
        (clean, {"aux": ["pulse"]}, "auxiliary"),
        (clean, {"basis": "fir", "fir": (0, 20, 1e-9)}, "limit"),
    ]:
        with pytest.raises(dk.InputError, match=cause):
            dk.fnirs.glm(invalid, duration=10, **options)


def measure_false_positive_rate(recording, draw_count, seed=7):
    rng, rates = np.random.default_rng(seed), []
    task = recording.events.assign(duration=10.0, trial_type="task")[
        ["onset", "duration", "trial_type"]
    ]
    for _ in range(draw_count):
        onsets = rng.uniform(-15, 5) + rng.uniform(15, 35, 30).cumsum()
        random_events = pd.DataFrame({"onset": onsets, "duration": 10.0, "trial_type": "random"})
        fit = dk.fnirs.glm(recording, events=pd.concat([task, random_events]))
        rates.append((fit.p.sel(regressor="random") < 0.05).mean())
    return np.mean(rates)


def test_glm_false_positive_rate_is_nominal_on_real_recordings(data):
    # One recording's rate scatters by about 2%, so the bound is on the mean of eight.
    draw_counts = dict.fromkeys(sorted((data / "fnirs/open/motor").glob("*.nirs")), 10)
    draw_counts[data / "fnirs/open/snirf/snirf2bids_inclusion.snirf"] = 20
    draw_counts[data / "fnirs/open/snirf/homer3_test.snirf"] = 80
    rates = [
        measure_false_positive_rate(read_unfiltered(path), count)
        for path, count in draw_counts.items()
    ]
    assert 0.035 < np.mean(rates) < 0.06


def test_glm_detects_real_tapping(data):
    fit = dk.fnirs.glm(
        read_unfiltered(data / "fnirs/gpl/motor/uNTS_FingerTap_Subj01.nirs"), duration=10
    )
    best = dk.fnirs.contrast(fit, fit.regressor.item()).sel(channel="S1D11")
    assert best.t[0] > 5 and best.t[1] < -5 and best.q.max() < 1e-4


def test_cortical_glm_localises_example_response():
    recording = dk.fnirs.example()
    activation = dk.workflow.cortical_glm(recording).effect.sel(regressor="tapping", chromo="HbO")
    assert dk.fnirs.example_truth().sel(chromo="HbO", vertex=activation.idxmax("vertex").item()) > 0


def test_group_test_on_homer_runs_equals_scipy(data):
    subjects = {}
    for subject in ("subj1", "subj2", "subj3"):
        paths = sorted((data / "fnirs/open/motor").glob(f"*{subject}*"))
        fits = [dk.fnirs.glm(read_unfiltered(path), duration=10) for path in paths]
        runs = [dk.fnirs.contrast(fit, fit.regressor.item()) for fit in fits]
        subjects[subject] = dk.fnirs.average_runs(runs).effect
    effects = dk.fnirs.stack(subjects)
    group = dk.fnirs.group_test(effects)
    expected = stats.ttest_1samp(effects.dropna("channel"), 0).pvalue
    np.testing.assert_allclose(group.p.where(group.subjects == 3).dropna("channel"), expected)
    assert (group.subjects == 3).all()
    assert group.effect.sel(chromo="HbO").max() > 0.1
    assert group.p_fwe.min() >= 2 / 2**3  # Three subjects allow no less.
