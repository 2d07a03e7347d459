"""The real five-echo run, against tedana 26.0.3's results."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dotkit as dk
from dotkit import multiecho as me


@pytest.fixture(scope="module")
def reference(data):
    return data / "multiecho" / "reference"


@pytest.fixture(scope="module")
def combined(real):
    return me.combine(real, me.fit_decay(real, variant="original"))


def compute_max_relative_error(actual, expected):
    return np.max(np.abs(actual - expected) / np.maximum(np.abs(expected), 1e-9))


def assert_series(series, saved, name, tolerance):
    assert (
        compute_max_relative_error(series.values[:, ::200].T, saved[f"{name}_every200"]) < tolerance
    )
    assert_allclose(series.astype(float).mean("voxel"), saved[f"{name}_global"], rtol=tolerance)


def test_fit_decay_loglinear_and_combine_match_tedana(real, combined, reference):
    saved, fit = np.load(reference / "t2smap_loglin.npz"), me.fit_decay(real, variant="original")
    assert_array_equal(fit.good_echoes, saved["adaptive_mask"])
    is_plausible = saved["t2star"] < 0.5
    assert (
        compute_max_relative_error(fit.t2star.values[is_plausible], saved["t2star"][is_plausible])
        < 1e-5
    )
    assert compute_max_relative_error(fit.s0.values, saved["s0"]) < 1e-5
    assert_series(combined, saved, "optcom", 3e-7)
    is_plausible &= saved["adaptive_mask"] > 1
    assert_allclose(
        me.fit_error(real, fit).rmse[is_plausible], saved["rmse"][is_plausible], rtol=1e-3
    )


def test_fit_decay_nonlinear_matches_tedana(real, reference):
    saved, fit = np.load(reference / "t2smap_curvefit.npz"), me.fit_decay(real, method="nonlinear")
    inside = (fit.clipped == 0).values & (saved["adaptive_mask"] > 1) & (saved["failed"] == 0)
    assert np.percentile(np.abs(fit.t2star.values[inside] / saved["t2star"][inside] - 1), 99) < 1e-6


def test_pca_criteria_match_tedana(combined, reference):
    result = me.pca(combined, "mdl")
    assert [result.attrs[name] for name in ("aic", "kic", "mdl", "stride")] == [154, 153, 32, 2]


CASES = ["k50_tedana_orig", "k50_minimal", "k32a_minimal", "k32b_tedana_orig"]


@pytest.mark.filterwarnings("ignore:No component is likely BOLD")
@pytest.mark.parametrize("case", CASES)
def test_classify_metrics_labels_and_series_match_tedana(real, combined, reference, case):
    matrix, tree = case.split("_", 1)
    mixing = me.read_mixing(reference / f"{matrix}_mixing.tsv", real)
    result = me.classify(me.component_metrics(real, combined, mixing), tree)
    actual, expected = me.metrics_table(result), pd.read_table(reference / f"{case}_metrics.tsv")
    assert set(expected) <= set(actual)
    for name in ("kappa", "rho", "variance explained", "normalized variance explained"):
        assert compute_max_relative_error(actual[name], expected[name]) < 2e-6, name
    for name in ("dice_FT2", "dice_FS0", "signal-noise_t"):
        assert compute_max_relative_error(actual[name], expected[name]) < 5e-3, name
    exact = {"countsigFT2", "countsigFS0", "countnoise", "classification", "classification_tags"}
    for name in exact & set(expected):
        assert list(actual[name]) == list(expected[name]), name
    shared = "Var Exp of rejected to accepted"
    assert_allclose(actual[shared], expected[shared], rtol=1e-5)
    thresholds = json.loads((reference / f"{case}_thresholds.json").read_text())
    rho = thresholds.get("rho_elbow_kundu") or thresholds["rho_elbow_liberal"]
    assert_allclose(
        [result.kappa_elbow, result.rho_elbow], [thresholds["kappa_elbow_kundu"], rho], 2e-6
    )
    if matrix == "k50":
        saved = np.load(reference / "k50_denoised.npz")
        assert_series(me.remove(combined, result), saved, tree, 4e-7)
    if case == "k50_minimal":
        assert_series(
            me.minimum_image_regression(combined, result).cleaned, saved, "minimal_mir", 2e-6
        )


def test_denoise_with_scale_free_fit_is_close_to_tedana(real, reference):
    mixing = me.read_mixing(reference / "k50_mixing.tsv", real)
    result = me.denoise(real, mixing=mixing, tree="tedana_orig")
    expected = pd.read_table(reference / "k50_tedana_orig_metrics.tsv")
    t2star = np.load(reference / "t2smap_loglin.npz")["t2star"]
    change = np.abs(result.t2star.values[t2star > 0] / t2star[t2star > 0] - 1)
    saved = np.load(reference / "k50_denoised.npz")["tedana_orig_every200"]
    assert list(result.classification) == list(expected.classification)
    assert np.median(change) < 2e-3 and np.percentile(change, 99) < 1e-2
    assert (
        max(
            compute_max_relative_error(result.kappa.values, expected.kappa),
            compute_max_relative_error(result.rho.values, expected.rho),
        )
        < 1e-3
    )
    assert compute_max_relative_error(result.denoised.values[:, ::200].T, saved) < 1e-3


@pytest.mark.parametrize("options", [{}, {"seed": 1, "seeds": 1}])
def test_denoise_with_defaults_accepts_task_component(real, task, options):
    with pytest.warns(dk.DataWarning) as caught_warnings:
        result = me.denoise(real, **options)
    assert "Falling back to 32 components (MDL)" in str(caught_warnings[0].message)
    match = np.abs(np.corrcoef(task, result.mixing.T)[0, 1:])
    assert match.max() > 0.9 and result.classification[match.argmax()] == "accepted"


def test_spfm_finds_task_blocks(real, combined, task):
    scores = (combined - combined.mean("time")) / combined.std("time")
    visual = np.argsort(-np.nan_to_num(task @ scores.values))[:100]
    result = me.spfm(real.isel(voxel=visual), me.adaptive_mask(real), model="block")
    assert np.corrcoef(task, -result.fitted.mean("voxel"))[0, 1] > 0.9
    activity = -result.activity.mean("voxel").values
    onsets, peaks = (np.flatnonzero(np.diff(1 * (x > x.max() / 2)) > 0) for x in (activity, task))
    peaks = peaks[np.diff(peaks, prepend=-99) > 15]
    # Five blocks, a minute apart, each a few seconds ahead of its response.
    assert len(onsets) == len(peaks) == 5 and np.all((peaks - onsets > 0) & (peaks - onsets < 8))
