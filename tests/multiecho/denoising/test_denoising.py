"""GODEC, robust PCA, smoothing and confound regression, against simulated ground truth."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import dotkit as dk
from dotkit import multiecho as me


def test_godec_removes_the_global_signal_that_ica_keeps():
    truth = me.simulate((24, 26, 18), 120, bold=6, s0=5, global_signal=0.15, seed=5)
    denoised = me.denoise(truth.echoes).denoised
    split, expected = me.godec(denoised), truth.course[-1]
    before, after = (abs(xr.corr(s, expected, "time")).median() for s in (denoised, split.cleaned))
    assert before > 0.5 and after < 0.1 and xr.corr(split.course[:, 0], expected) > 0.85
    peaks = abs(truth.pattern[:6]).argmax("voxel")
    assert xr.corr(split.cleaned.isel(voxel=peaks), truth.course[:6], "time").min() > 0.7


def test_robust_pca_separates_low_rank_from_spikes(result):
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 600))
    spikes = 10 * (rng.random(low_rank.shape) < 0.02) * rng.choice([-1, 1], low_rank.shape)
    split = me.robust_pca(result.combined[:, :600].copy(data=low_rank + spikes))
    assert split.attrs["rank"] <= 3  # Centring each voxel adds a constant.
    assert_allclose(split.cleaned - split.cleaned.median("time"), spikes, atol=0.02)


def test_smooth_has_requested_fwhm_and_clean_removes_drift(truth):
    flat = xr.ones_like(truth.echoes[:2, :2])
    assert_allclose(me.smooth(flat, fwhm=12), 1, rtol=1e-5)
    positions = dk.geometry.voxel_positions(flat)
    point = xr.zeros_like(flat[0, 0])
    point[centre := np.linalg.norm(positions, axis=1).argmin()] = 1
    variance = np.average(
        (positions - positions[centre])[:, 0] ** 2, weights=me.smooth(point, fwhm=20)
    )
    assert 2.355 * np.sqrt(variance) == pytest.approx(20, rel=0.03)
    run = truth.echoes[:, :, :30]
    drift = 200 * (run.time / 250) ** 5 + 40 * truth.course[0].drop_vars(["source", "kind"])
    cleaned = [me.clean(series, truth.course[0]) for series in (run, run + drift - drift.mean())]
    assert_allclose(*cleaned, atol=0.01)
