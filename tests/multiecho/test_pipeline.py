import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, optimize, stats

import dotkit as dk
from dotkit import multiecho as me
from dotkit.multiecho.metrics.spatial_clusters import ClusterFilter
from dotkit.multiecho.metrics.te_dependence import compute_f_threshold

# Simulations this small have too few components for a core.
pytestmark = pytest.mark.filterwarnings("ignore:The tedana_orig tree finds fewer")


def match_sources(truth, actual):
    r = np.abs(truth.course.values @ actual.mixing.values) / truth.sizes["time"]
    return r.max(axis=1), r.argmax(axis=1)


@pytest.mark.parametrize("seed", [11, 12, 13])
def test_denoise_accepts_bold_and_rejects_s0(seed):
    truth = me.simulate((28, 30, 20), 120, bold=7, s0=6, seed=seed)
    actual = me.denoise(truth.echoes)
    r, best = match_sources(truth, actual)
    bold, is_recovered = (truth.kind == "bold").values, r > 0.8
    # A weak edge artefact can be below the noise level on so small a grid.
    assert (
        is_recovered[bold].all()
        and is_recovered[~bold].sum() >= 3
        and actual.stability.median() > 0.95
    )
    assert_array_equal(actual.classification[best[is_recovered]] == "accepted", bold[is_recovered])


def test_denoise_is_invariant_to_order_threads_and_saving(truth, result, monkeypatch, tmp_path):
    monkeypatch.setenv("DOTKIT_THREADS", "3")
    repeated = me.denoise(truth.echoes[::-1].transpose("voxel", "echo", "time"), tree=result.tree)
    assert_allclose(repeated.denoised, result.denoised, rtol=1e-5)
    dk.save(result, tmp_path / "run.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "run.nc"), result)


@given(st.floats(0.01, 0.3), st.floats(1e-3, 1e6), st.sampled_from(["loglinear", "nonlinear"]))
def test_fit_decay_recovers_exact_decay(truth, t2star, s0, method):
    run = truth.echoes[:, :2, :3] * 0 + s0 * np.exp(-truth.echo_time / t2star)
    fit = me.fit_decay(run, method=method)
    assert_allclose([fit.t2star, fit.s0], [[t2star] * 3, [s0] * 3], rtol=1e-4)
    weights = (truth.echo_time * np.exp(-truth.echo_time / t2star)).values
    assert_allclose(me.combine(run, fit), np.average(run, 0, weights), rtol=1e-4)


def test_combine_with_paid_uses_te_times_tsnr(truth, result):
    run = truth.echoes[:, :, np.flatnonzero(result.good_echoes == 4)[:50]]
    weights = run.echo_time * run.mean("time") / run.std("time")
    assert_allclose(
        me.combine(run, result, weighting="paid"), run.weighted(weights).mean("echo"), rtol=1e-5
    )


def test_fit_decay_nonlinear_per_volume_matches_curve_fit(truth):
    run = truth.echoes[:, :3, ::500]
    fit = me.fit_decay(run, method="nonlinear", per_volume=True)
    for voxel in np.flatnonzero(fit.good_echoes == 4):
        best = optimize.curve_fit(
            lambda te, s0, t2: s0 * np.exp(-te / t2), run.echo_time, run[:, 1, voxel], (6e3, 0.04)
        )[0]
        assert_allclose([fit.s0[1, voxel], fit.t2star[1, voxel]], best, rtol=1e-5)
    assert_allclose(me.combine(run, fit), me.combine(run, me.fit_decay(run)), rtol=0.05)


def test_fit_decay_flags_clipped_voxels(truth):
    run = truth.echoes[:, :, :50].astype("f4")
    run[:, :, 0] = run.values[::-1, :, 0].copy()
    run[1:, :, 1] = 1e-3
    fit = me.fit_decay(run)
    assert list(fit.clipped[:3]) == [1, -1, 0]
    assert_allclose(fit.t2star[:2], [0.5, 0.002])
    assert me.adaptive_mask(run, ["decay"])[0] == 1


@given(st.integers(0, 1000), st.floats(0.1, 0.7))
def test_cluster_filter_keeps_large_clusters(seed, density):
    rng = np.random.default_rng(seed)
    mask = rng.random((9, 14, 11)) < 0.9
    selected = mask & (rng.random(mask.shape) < density)
    labels = ndimage.label(selected)[0]
    expected = selected & (np.bincount(labels.ravel())[labels] >= 20)
    actual = ClusterFilter(np.array(mask.nonzero()))(np.flatnonzero(selected[mask]))
    assert_array_equal(actual, np.flatnonzero(expected[mask]))


@given(st.integers(3, 130))
def test_compute_f_threshold_matches_f_distribution(echo_count):
    expected = stats.f.isf(0.01, 1, echo_count - 1)
    assert compute_f_threshold(echo_count, 0.01) == pytest.approx(expected, rel=1e-9)


def test_pca_selects_by_count_fraction_or_fallback(truth, result):
    assert me.pca(result.combined, 7).sizes["principal"] == 7
    half = me.pca(result.combined, 0.5)
    count = half.sizes["principal"]
    assert half.variance_share.sel(count=count - 1) < 0.5 <= half.variance_share.sel(count=count)
    filtered = result.combined.rolling(time=3, min_periods=1).mean()
    with pytest.warns(dk.DataWarning, match="Falling back"):
        assert 5 <= me.pca(filtered).sizes["principal"] <= 50


def test_remove_methods_zero_the_expected_coefficients(result):
    mixing, is_accepted = result.mixing.values, (result.classification == "accepted").values
    series = result.combined.astype(float)

    def fit_slopes(cleaned, regressors):
        return np.linalg.lstsq(regressors, (cleaned - cleaned.mean("time")).values)[0]

    expected = fit_slopes(series, mixing) * is_accepted[:, None]
    assert_allclose(fit_slopes(result.denoised, mixing), expected, atol=1e-2)
    aggressive = me.remove(series, result, method="aggressive")
    assert_allclose(fit_slopes(aggressive, mixing[:, ~is_accepted]), 0, atol=1e-2)
    orthogonalised = me.remove(series, result, method="orthogonalised")
    assert_allclose(
        fit_slopes(orthogonalised, mixing[:, is_accepted]),
        fit_slopes(series, mixing[:, is_accepted]),
        atol=1e-2,
    )
    assert_allclose(
        me.clean(series, me.nuisance_regressors(result), degree=0), orthogonalised, rtol=1e-5
    )
    before, after = me.quality(series), me.quality(result.denoised)
    assert_allclose(before.tsnr, series.mean("time") / series.std("time"), rtol=1e-4)
    assert after.tsnr.median() > before.tsnr.median() and after.dvars.mean() < before.dvars.mean()


def test_relabel_and_external_rule_reject_the_component(truth, result):
    first = match_sources(truth, result)[1][0]
    changed = me.relabel(result, reject=first)
    assert changed.decided_by[first] == "manual reclassify" and "denoised" not in changed
    assert result.classification[first] == "accepted" != changed.classification[first]
    with pytest.raises(dk.InputError, match="no component ICA_99"):
        me.relabel(result, accept="ICA_99")
    scored = me.external_fit(result, truth.course[0], "motion")
    rule = me.Rule("follows motion", "rejected", ("motion_r2 > 0.5", "motion_p < 0.05"))
    decided = me.classify(scored, (rule, *me.TREES["minimal"])).decided_by
    assert list(np.flatnonzero(decided == "follows motion")) == [first]


def test_denoise_without_bold_warns():
    run = me.simulate((20, 22, 16), 60, bold=0, s0=8, seed=2).echoes
    with pytest.warns(dk.DataWarning) as caught_warnings:
        me.denoise(run, components=5)
    assert "No component is likely BOLD" in str(caught_warnings[-1].message)


def test_results_inherit_simulated_flag(truth, result):
    combined = me.combine(truth.echoes, me.fit_decay(truth.echoes))
    components = me.classify(me.component_metrics(truth.echoes, combined, result.mixing))
    cleaned = me.remove(combined, components)
    assert components.simulated and me.godec(cleaned).simulated
    assert dk.geometry.to_nifti(cleaned).header["descrip"].item().startswith(b"simulated")


def test_revise_denoising_recomputes_both_series_for_new_labels(truth, result, tmp_path):
    index = match_sources(truth, result)[1][0]
    (tmp_path / "labels.tsv").write_text(f"Component\tclassification\n{index}\trejected\n")
    with_mir = me.revise_denoising(result, mir=True)
    actual = me.revise_denoising(with_mir, labels=tmp_path / "labels.tsv")
    relabelled = me.relabel(result, reject=index)
    assert_array_equal(actual.denoised, me.remove(result.combined, relabelled))
    expected = me.minimum_image_regression(result.combined, relabelled).cleaned
    assert_array_equal(actual.mir_denoised, expected)
    assert "mir_denoised" not in result


def test_denoise_history_lists_every_step_in_order(result):
    steps = [line.partition("(")[0] for line in result.history.splitlines()]
    assert steps == [
        *("adaptive_mask", "fit_decay", "fit_error", "combine", "pca", "ica"),
        *("component_metrics", "classify", "remove", "denoise"),
    ]
