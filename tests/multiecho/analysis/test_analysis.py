"""ME-SPFM, CAPs and connectivity, against simulated ground truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import lars_path

import dotkit as dk
from dotkit import multiecho as me
from dotkit.multiecho.analysis.lars import solve_lasso_paths


@pytest.mark.parametrize("seed", range(4))
def test_solve_lasso_paths_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    columns = dk.response.convolution_matrix(80, 2.0)[:, :70]
    y = columns @ (3.0 * (rng.random(70) < 0.1)) + 0.2 * rng.normal(size=80)
    alphas, _, path = lars_path(columns, y, method="lasso")
    penalty = 80 * (alphas[14] + alphas[15]) / 2
    support = np.flatnonzero(path[:, 14] + path[:, 15])
    ones = np.ones(1)
    fit = solve_lasso_paths(
        columns.T @ columns, (y @ columns)[None], y @ y * ones, ones, penalty * ones
    )[0]
    assert_array_equal(np.flatnonzero(fit), support)
    assert_allclose(fit[support], np.linalg.lstsq(columns[:, support], y)[0], rtol=1e-4)


@pytest.mark.parametrize(("criterion", "min_sensitivity"), [("bic", 0.95), ("noise", 0.8)])
def test_spfm_recovers_simulated_events(criterion, min_sensitivity):
    truth = me.simulate((20, 22, 16), 150, bold=4, s0=0, seed=7)
    peaks = abs(truth.pattern).argmax("voxel").values
    actual = me.spfm(truth.echoes[:, :, peaks], criterion=criterion)
    activity, events = actual.activity.values.T, truth.events.values > 0
    strong = activity < 0.3 * np.median(activity[events])
    assert strong[events].mean() > min_sensitivity and strong[~events].mean() < 0.02
    expected = truth.pattern.values[range(4), peaks]
    assert_allclose(actual.fitted.std("time"), -expected, rtol=0.2)


def test_caps_recovers_simulated_states(result):
    rng = np.random.default_rng(1)
    template = result.combined[:, :800]
    patterns = rng.normal(size=(3, 800))
    patterns[:, :20] = 3
    state = np.full(100, -1)
    state[[0, 1, 2, 3, 30, 31, 32, 50, 51, 52, 70, 71, 72, 98, 99]] = [0] * 7 + [1] * 5 + [2] * 3
    signal = np.where(state[:, None] >= 0, patterns[state], 0)
    runs = [template.copy(data=signal + rng.normal(size=template.shape)) for _ in range(2)]
    actual = me.caps(runs, template.voxel <= template.voxel[19], 3)
    assert_array_equal(actual.label, np.tile(state[state >= 0], 2))
    assert np.diag(np.corrcoef(actual.pattern, patterns), 3).min() > 0.8
    assert_array_equal(actual.transitions, [[10, 0, 0], [0, 6, 2], [0, 0, 2]])
    assert_allclose(actual.dwell, 2.47 * np.array([3.5, 2.5, 1.5]))


def test_seed_correlation_and_icr_find_contralateral_region(truth, result):
    pattern = abs(truth.pattern[0])
    centre = dk.geometry.voxel_positions(result)[pattern.argmax("voxel")]
    seed, mirror = (dk.geometry.voxels_near(result, centre * [side, 1, 1], 9) for side in (1, -1))
    r, icr = me.seed_correlation(result.denoised, seed), me.icr(result, seed)
    elsewhere = pattern < 0.01 * pattern.max()
    assert r[mirror].mean() > 0.7 and abs(r[elsewhere]).mean() < 0.15
    assert icr.z[mirror].mean() > 3 and abs(icr.z[elsewhere].mean()) < 0.7
