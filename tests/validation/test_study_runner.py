import os
import signal
import threading
import time

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import dotkit as dk
from dotkit import validation
from dotkit.validation import Method
from dotkit.validation.study_worker import SeedRunner

MEM, ORIGINAL, LINEAR = Method("mem"), Method("mem_original"), Method("minimum_norm", (0.3,))


@pytest.fixture(scope="module")
def study_options(bench):
    seeds = validation.seeds(bench, {"superficial": 5, "middle": 3}, seed=7)
    return {
        "methods": [MEM, ORIGINAL, LINEAR],
        "seeds": seeds,
        "extents": [5],
        "snrs": [0, 5],
        "snr_ratio": 1,
    }


@pytest.fixture(scope="module")
def result(bench, study_options):
    return validation.study(bench, **study_options, jobs=1)


def test_study_result_round_trips_through_netcdf(result, tmp_path):
    assert result.auc.dims == ("method", "weights", "seed", "extent", "snr")
    assert validation.methods_of(result) == [MEM, ORIGINAL, LINEAR]
    dk.save(result, tmp_path / "study.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "study.nc"), result)


def test_default_mem_outperforms_original_and_minimum_norm(result):
    table = validation.medians(result.sel(snr=5), list(validation.METRICS))
    default_scores, original_scores, linear_scores = (
        table.loc[str(method)] for method in (MEM, ORIGINAL, LINEAR)
    )
    assert 1 - default_scores.auc < (1 - original_scores.auc) / 2
    assert default_scores.dispersion < linear_scores.dispersion / 3
    assert default_scores.shape_error < linear_scores.shape_error


def test_mem_noise_only_has_low_confidence(result):
    confidence = validation.scores_of(result, MEM).confidence
    assert confidence.sel(snr=0).max() < 0.5 < confidence.sel(snr=5).median()


def test_mem_unequal_snr_recovers_amplitude_and_ratio(bench):
    # Single generators scatter by 40%, so a median needs more of them than the other tests have.
    seeds = validation.seeds(bench, {"superficial": 16, "middle": 16, "deep": 8}, seed=7)
    result = validation.study(bench, [MEM], seeds=seeds, extents=[5], snrs=[5], snr_ratio=3, jobs=1)
    assert abs(result.amplitude_error.median()) < 0.25
    assert abs(result.ratio_error.median()) < 0.15


def test_study_resumes_after_interrupt_and_rejects_changed_settings(
    bench, study_options, result, tmp_path, monkeypatch
):
    run, calls = SeedRunner.__call__, []

    def run_with_interrupt(self, vertex):
        calls.append(vertex)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run(self, vertex)

    monkeypatch.setattr(SeedRunner, "__call__", run_with_interrupt)
    options = study_options | {"seeds": study_options["seeds"][:4], "folder": tmp_path, "jobs": 1}
    with pytest.raises(KeyboardInterrupt):
        validation.study(bench, **options)
    with pytest.raises(dk.InputError, match="differ in snrs"):
        validation.study(bench, **options | {"snrs": [3]})
    xr.testing.assert_identical(validation.study(bench, **options), result.isel(seed=slice(4)))
    assert len(calls) == 5


def test_study_dask_worker_loss_gives_same_result(bench, study_options, result, tmp_path):
    from distributed import Client, LocalCluster

    def kill_after_first_checkpoint(worker_pid):
        deadline = time.monotonic() + 300
        while not any(tmp_path.glob("seed-*")) and time.monotonic() < deadline:
            time.sleep(0.005)
        os.kill(worker_pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        checkpoint_counts.append(len(list(tmp_path.glob("seed-*"))))

    checkpoint_counts = []
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        killer = threading.Thread(
            target=kill_after_first_checkpoint, args=[min(client.run(os.getpid).values())]
        )
        killer.start()
        actual = validation.study(bench, **study_options, folder=tmp_path)
        killer.join()
    assert 0 < checkpoint_counts[0] < 8
    xr.testing.assert_identical(actual, result)


def test_compare_matches_wilcoxon_with_bonferroni_correction(result):
    table = validation.compare(
        result.sel(snr=5), [MEM], [ORIGINAL, LINEAR], metrics=["auc", "dmin"]
    )
    default_scores, original_scores = (
        validation.scores_of(result.sel(snr=5), method).auc[:, 0] for method in (MEM, ORIGINAL)
    )
    assert table.difference[0] == np.median(default_scores - original_scores)
    assert table.p[0] == pytest.approx(4 * stats.wilcoxon(default_scores, original_scores).pvalue)
    assert table.p.between(0, 1).all()


def test_trend_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    x = xr.DataArray(np.linspace(15, 30, 40), dims="seed")
    fits = [validation.trend(x, 2 * x + rng.standard_normal(40)) for _ in range(200)]
    covered = [(fit.low < 2 * fit.x) & (2 * fit.x < fit.high) for fit in fits]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)
