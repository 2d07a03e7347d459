from dataclasses import astuple, replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dotkit as dk

TRUTH = dk.meg.Variances(30, site=16, subject=9, visit=1, trial=4)


def make_balanced_table(rng, offsets=(-3, 1, 2)):
    cells = pd.DataFrame(
        product(range(3), range(6), range(2)), columns=["site", "subject", "visit"]
    )
    cells["value"] = (
        np.take(offsets, cells.site) + rng.normal(0, 3, 6)[cells.subject] + rng.normal(size=36)
    )
    table = cells.loc[cells.index.repeat(10)]
    return table.assign(value=table.value + rng.normal(0, 2, 360))


def test_site_effects_in_balanced_study_equal_site_means():
    table = make_balanced_table(np.random.default_rng(0))
    effects = dk.meg.site_effects(table)
    np.testing.assert_allclose(
        effects.effect, table.groupby("site").value.mean() - table.value.mean(), atol=0.02
    )
    assert (abs(effects.effect - [-3, 1, 2]) < 3 * effects.sd).all()
    corrected = dk.meg.correct_sites(table, effects)
    assert np.ptp(corrected.groupby("site").value.mean()) < 0.03
    np.testing.assert_array_equal(corrected.correction_sd, effects.sd.values[table.site])


def test_site_effects_without_travelling_subjects_raises():
    table = dk.meg.simulate_table(rows=3)
    with pytest.raises(dk.InputError, match="confounded with subject: nobody"):
        dk.meg.site_effects(table.assign(subject=table.site + table.subject.astype(str)))


def make_components(truth):
    names = ["site", "subject", "site:subject:visit", "residual"]
    return xr.Dataset({"variance": ("component", list(astuple(truth)[1:]))}, {"component": names})


def test_icc_matches_closed_form():
    result = dk.meg.icc(make_components(TRUTH), rows=4)
    assert (result.agreement, result.consistency) == (9 / 27, 9 / 11)
    bayes = dk.meg.icc(dk.meg.variance_components(dk.meg.simulate_table(TRUTH), draws=500))
    assert bayes.agreement_interval[0] < 9 / 30 < bayes.agreement_interval[1]


def test_plan_predicts_sd_of_simulated_studies():
    rng = np.random.default_rng(0)
    planned = dk.meg.plan(make_components(TRUTH), sites=3, subjects=[6, 24], visits=2, rows=10)
    tables = [make_balanced_table(rng) for _ in range(400)]
    effects = [table.value[table.site == 0].mean() - table.value.mean() for table in tables]
    assert np.std(effects) == pytest.approx(planned.site_effect_se.sel(subjects=6).item(), rel=0.1)
    values = rng.normal(0, 4, (4000, 3, 1, 1)) + rng.normal(0, 3, (4000, 3, 8, 1))
    values = values + rng.normal(0, np.sqrt(1.4), (4000, 3, 8, 2))
    difference = values[:, :, :4].mean(axis=(1, 2, 3)) - values[:, :, 4:].mean(axis=(1, 2, 3))
    assert values.mean(axis=(1, 2, 3)).std() == pytest.approx(planned.mean_se[1].item(), rel=0.05)
    assert difference.std() == pytest.approx(planned.difference_se[1].item(), rel=0.05)


def test_divergence_of_gaussians_matches_closed_form_and_is_finite():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"group": np.repeat(list("abc"), 20_000)})
    table["value"] = rng.standard_normal(len(table)) + np.repeat([0, 1, 40], 20_000)
    result = dk.meg.divergence(table, by="group", bins=200)
    assert result.divergence.sel(first="a", second="b") == pytest.approx(0.5, rel=0.08)
    assert np.isfinite(result.divergence).all()
    np.testing.assert_allclose(result.divergence, result.divergence.T.values)


def test_divergence_of_identical_distributions_equals_baseline():
    homogeneous = replace(TRUTH, site=0, subject=0, visit=0)
    result = dk.meg.divergence(dk.meg.simulate_table(homogeneous))
    assert (result.divergence / result.baseline).median() == pytest.approx(1, abs=0.2)
    assert (result.p < 0.05).sum() / result.p.count() < 0.1


def test_divergence_p_value_matches_exhaustive_permutation():
    values = np.array([0.0, 0, 0, 1, 2, 1, 2, 2, 3, 3, 0])

    def compute_pair_divergence(first, **options):
        table = pd.DataFrame({"group": np.isin(np.arange(11), first), "value": values})
        return dk.meg.divergence(table, by="group", bins=4, **options).isel(first=0, second=1)

    partitions = {
        tuple(sorted(values[[*indices]])): indices for indices in combinations(range(11), 4)
    }
    result = {
        key: compute_pair_divergence(indices, permutations=0).divergence.item()
        for key, indices in partitions.items()
    }
    null_divergences = np.array(
        [result[tuple(sorted(indices))] for indices in combinations(values, 4)]
    )
    sampled = compute_pair_divergence(range(4), permutations=40_000)
    assert sampled.p == pytest.approx(
        (null_divergences >= sampled.divergence.item() - 1e-9).mean(), abs=0.01
    )
    assert sampled.baseline == pytest.approx(np.median(null_divergences))


def test_measure_study_recovers_simulated_variances():
    table, dipoles = dk.meg.measure_study(dk.meg.simulate_study(trials=60))
    assert dipoles.sizes["recording"] == 31
    assert table.doubtful.mean() < 0.01
    covered = []
    for (name, value), truth in dk.meg.PLANTED.items():
        rows = table[(table.deflection == name) & ~table.doubtful]
        low, high = dk.meg.variance_components(rows, value=value).variance_interval.values.T
        covered += list((low < astuple(truth)[1:]) & (astuple(truth)[1:] < high))
    # Of sixteen 95% intervals, three or more miss in 4% of studies.
    assert sum(covered) >= 14
