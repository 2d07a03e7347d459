"""The defaults keep TE-dependent signal, whatever the echo times."""

import numpy as np
import pytest

import dotkit as dk
from dotkit import multiecho as me
from dotkit.multiecho.decomposition import fastica
from tests.multiecho.retention_metrics import compute_cnr, compute_retention, count_labels

pytestmark = pytest.mark.filterwarnings("ignore:AIC finds", "ignore:The tedana_orig tree finds")


@pytest.mark.parametrize(
    ("echo_indices", "seed"),
    [([1, 2, 3], 7), ([1, 2, 4], 8), ([2, 3, 4], 9), ([0, 1, 2, 3, 4], 10)],
)
def test_denoise_keeps_the_task_cnr(real, task, echo_indices, seed):
    result = me.denoise(real[echo_indices], seed=seed)
    assert compute_retention(result, task) >= 0.97 and (result.classification == "rejected").any()


@pytest.mark.parametrize("echo_times", [(0.035, 0.048, 0.061), (0.020, 0.030, 0.040)])
def test_denoise_with_close_echo_times_separates_bold_from_s0(echo_times):
    truth = me.simulate((28, 30, 20), 120, bold=7, s0=6, echo_times=echo_times, seed=21)
    # A component that mixes a BOLD and an S0 source has no right label.
    counts = count_labels(truth, me.denoise(truth.echoes), min_correlation=0.9)
    assert counts["bold rejected"] == counts["s0 accepted"] == 0
    assert counts["bold accepted"] >= 5 and counts["s0 rejected"] >= 3


def test_godec_keeps_the_task(real, task):
    series = me.denoise(real, fit_only=True).combined
    before = compute_cnr(series, task)
    voxels = np.argsort(-before)[:500]

    def compute_ratio(**options):
        cleaned = me.godec(series, **options).cleaned
        return compute_cnr(cleaned[:, voxels], task).mean() / before[voxels].mean()

    assert compute_ratio() > 0.97 and compute_ratio(variant="original") < 0.7


def test_godec_with_a_stronger_network_removes_only_the_global_signal(result):
    rng, template = np.random.default_rng(0), result.combined[:, :2000]
    network, global_signal = np.linalg.qr(rng.normal(size=(100, 2)))[0].T * 10
    values = rng.normal(size=template.shape) + 0.3 * global_signal[:, None]
    values[:, :600] += 3 * network[:, None]
    split = me.godec(template.copy(data=values))
    assert np.corrcoef(split.course[:, 0], global_signal)[0, 1] > 0.97
    assert (network @ split.cleaned.values[:, :600]).mean() / 100 == pytest.approx(3, rel=0.03)


def test_robust_pca_on_noisy_data_raises(result):
    with pytest.raises(dk.InputError, match="including networks and task responses"):
        me.robust_pca(result.combined[:, :500])


def test_ica_without_convergence_tries_the_next_seed(result, monkeypatch):
    principal, run_ica = me.pca(result.combined, 11), fastica._run_fastica
    expected = me.ica(principal, seed=2, seeds=1)
    monkeypatch.setattr(
        fastica,
        "_run_fastica",
        lambda whitened, seed: (
            run_ica(whitened, seed) if seed > 1 else (np.eye(len(whitened)), False)
        ),
    )
    actual = me.ica(principal, seed=0, seeds=1)
    assert actual.kept_seed == 2 and actual.converged
    np.testing.assert_array_equal(actual.mixing, expected.mixing)
