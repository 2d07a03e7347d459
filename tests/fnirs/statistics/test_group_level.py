import csv

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import dotkit as dk


def build_group(subjects, seed=0, prefix="s", channels=5, missing=0.0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(subjects, channels))
    values[rng.random(values.shape) < missing] = np.nan
    names = [f"{prefix}{k}" for k in range(subjects)]
    return xr.DataArray(values, {"subject": names, "channel": [f"c{k}" for k in range(channels)]})


@given(st.integers(0, 1000))
def test_group_test_equals_scipy_with_missing_channels(seed):
    a, b, again = (
        build_group(14, seed, missing=0.1),
        build_group(11, seed + 1, "t", missing=0.1),
        build_group(14, seed + 2),
    )
    omit, few = {"nan_policy": "omit"}, {"permutations": 20}
    for actual, reference in [
        (dk.fnirs.group_test(a, **few), stats.ttest_1samp(a, 0, **omit)),
        (dk.fnirs.group_test(a, b[:, ::-1], **few), stats.ttest_ind(a, b, equal_var=False, **omit)),
        (
            dk.fnirs.group_test(a, again[::-1], paired=True, **few),
            stats.ttest_rel(a, again, **omit),
        ),
    ]:
        np.testing.assert_allclose([actual.t, actual.p], [reference.statistic, reference.pvalue])


@pytest.mark.parametrize("two", [False, True])
def test_group_test_fwe_equals_exact_permutation_test(two):
    samples = [build_group(6) + 1, *[build_group(5, 1, "t")] * two]

    def compute_max_statistic(*sample):
        test = stats.ttest_ind(*sample, equal_var=False) if two else stats.ttest_1samp(*sample, 0)
        return np.abs(test.statistic).max()

    a, b = samples[0].values, samples[-1].values
    pooled = np.vstack([a, b])
    reference = stats.permutation_test(
        (np.arange(6), np.arange(6, 11)) if two else (np.ones(6),),
        (lambda i, j: compute_max_statistic(pooled[i], pooled[j]))
        if two
        else (lambda s: compute_max_statistic(s[:, None] * a)),
        permutation_type="independent" if two else "samples",
        alternative="greater",
    )
    assert dk.fnirs.group_test(*samples).p_fwe.min() == pytest.approx(reference.pvalue)


def test_group_test_controls_fwe_with_missing_channels():
    tests = (
        dk.fnirs.group_test(
            build_group(10, seed, channels=30, missing=0.3), permutations=200, seed=seed
        )
        for seed in range(300)
    )
    assert 0.02 < np.mean([test.p_fwe.min() <= 0.05 for test in tests]) < 0.08


def test_average_runs_weights_by_precision():
    def build_run(channels, effect, se):
        ones = xr.DataArray(np.ones(2), {"channel": channels}, attrs={"units": "µM"})
        return xr.Dataset(
            {"effect": ones.copy(data=effect * ones.values), "se": se * ones, "dof": 50 * ones}
        )

    both = dk.fnirs.average_runs([build_run(["a", "b"], 1, 1), build_run(["c", "b"], 6, 2)])
    np.testing.assert_allclose(
        [both.effect, both.se, both.runs], [[1, 2, 6], [1, 0.8**0.5, 2], [1, 2, 1]]
    )


def test_group_functions_reject_mismatched_input():
    a = build_group(4)
    with pytest.raises(dk.InputError, match="s3 lack"):
        dk.fnirs.group_test(a, a[:3], paired=True)
    with pytest.raises(dk.InputError, match="in both groups"):
        dk.fnirs.group_test(a, a)
    with pytest.raises(dk.InputError, match="units"):
        dk.fnirs.stack({"x": a, "y": a.assign_attrs(units="M")}, "run")
    with pytest.raises(dk.InputError, match="subject s3"):
        dk.fnirs.stack({"x": a, "y": a[:3]}, "run")


def test_roi_table_writes_labels_as_text(tmp_path):
    effects = build_group(8)
    table = dk.fnirs.roi_table(effects, {"=1+1": ["c0", "c1", "gone"], "<b>x</b>": ["c2"]})
    assert table.t[0] == pytest.approx(stats.ttest_1samp(effects[:, :2].mean("channel"), 0)[0])
    dk.fnirs.write_table(table, tmp_path / "roi.csv")
    rows = list(csv.DictReader((tmp_path / "roi.csv").read_text().splitlines()))
    assert [row["roi"] for row in rows] == ["'=1+1", "<b>x</b>"]
