"""Tables of several measures, numeric covariates and the mark of simulated data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dotkit as dk

N20M = {"deflection": "n20m"}


@pytest.fixture(scope="module")
def deflections():
    first, second = (dk.meg.simulate_table(rows=4, seed=seed) for seed in (0, 1))
    second["value"] += 15
    return pd.concat([first.assign(Deflection="N20m"), second.assign(Deflection="P35m")])


@pytest.fixture(scope="module")
def ages():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        np.indices((3, 20, 3)).reshape(3, -1).T, columns=["site", "subject", "row"]
    )
    table = table.sample(frac=0.8, random_state=0)
    table["age"] = rng.uniform(20, 70, 20).round(1)[table.subject]
    table["dose"] = rng.choice([-1.0, 0, 1], len(table))
    noise = rng.normal(size=20)[table.subject] + rng.normal(0, 0.5, len(table))
    return table.assign(value=0.05 * table.age + 0.4 * table.dose + 0.5 * table.site + noise)


@pytest.mark.parametrize("name", ["variance_components", "site_effects", "divergence"])
@pytest.mark.parametrize("as_file", [False, True])
def test_analyses_do_not_pool_deflections(deflections, tmp_path, name, as_file):
    analysis, table = getattr(dk.meg, name), tmp_path / "a.csv" if as_file else deflections
    deflections.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(dk.InputError, match=r"more than one deflection \(N20m, P35m\)"):
        analysis(table)
    actual, expected = analysis(table, where=N20M), analysis(dk.meg.simulate_table(rows=4))
    first = next(iter(expected))
    assert_allclose(actual[first], expected[first], rtol=1e-6)
    assert actual.simulated and actual[first].simulated


def test_correct_sites_with_the_effects_of_another_deflection_raises(deflections):
    effects = dk.meg.site_effects(deflections, where=N20M)
    assert set(dk.meg.correct_sites(deflections, effects, where=N20M).Deflection) == {"N20m"}
    with pytest.raises(dk.InputError, match="estimated for deflection 'n20m'"):
        dk.meg.correct_sites(deflections, effects, where={"deflection": "P35m"})


def test_variance_components_leaves_out_doubtful_peaks():
    table = dk.meg.simulate_table(rows=4).assign(doubtful=False)
    expected = dk.meg.variance_components(table[1:], method="reml")
    table.loc[0, ["value", "doubtful"]] = 90, True
    with pytest.warns(dk.DataWarning, match="1 of 124 rows that are marked doubtful"):
        assert_allclose(dk.meg.variance_components(table, method="reml").share, expected.share)


@pytest.mark.parametrize("covariate", ["age", "dose"])
def test_variance_components_slope_equals_dense_gls(ages, covariate):
    options = {"effects": ["site", "subject"], "fixed": covariate}
    reml = dk.meg.variance_components(ages, method="reml", **options)
    design = np.c_[np.ones(len(ages)), ages[covariate] - ages[covariate].mean()]
    kernels = [np.equal.outer(*[ages[name].to_numpy()] * 2) for name in options["effects"]]

    def solve_gls(variances):
        covariance = np.tensordot(variances, [*kernels, np.eye(len(ages))], 1)
        weighted = np.linalg.solve(covariance, design)
        precision = design.T @ weighted
        estimate = np.linalg.solve(precision, weighted.T @ ages.value)
        residual = ages.value - design @ estimate
        criterion = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(precision)[1]
        criterion += residual @ np.linalg.solve(covariance, residual)
        sd = np.sqrt(np.diag(np.linalg.inv(precision)))
        return np.r_[estimate, sd, criterion + (len(ages) - 2) * np.log(2 * np.pi)]

    actual = [reml[name] for name in ("mean", "slope", "mean_se", "slope_se", "criterion")]
    assert_allclose(actual, solve_gls(reml.variance.values), rtol=1e-6)
    for factors in np.r_[1 + 0.02 * np.eye(3), 1 - 0.02 * np.eye(3)]:
        assert solve_gls(factors * reml.variance.values)[-1] > reml.criterion
    bayes = dk.meg.variance_components(ages, draws=2000, **options)
    assert abs(bayes.slope - reml.slope) < 0.1 * reml.slope_se
    assert np.ptp(bayes.slope_interval.values) == pytest.approx(4 * reml.slope_se.item(), rel=0.15)


def test_variance_components_distinguishes_codes_from_quantities(ages):
    def fit_reml(table, fixed):
        return dk.meg.variance_components(table, effects=["subject"], fixed=fixed, method="reml")

    renamed = ages.rename(columns={"site": "centre"})
    with pytest.raises(dk.InputError, match="codes or quantities"):
        fit_reml(renamed, "centre")
    assert fit_reml(renamed, "I(centre)").slope == pytest.approx(0.5, abs=0.15)
    expected = fit_reml(ages, "site")
    assert "slope" not in expected
    assert_allclose(fit_reml(renamed, "C(centre)").variance, expected.variance)
    with pytest.warns(dk.DataWarning, match="agreement is NaN"):
        assert np.isnan(dk.meg.icc(expected).agreement)
    with pytest.raises(dk.InputError, match=r"only numbers.*unknown"):
        fit_reml(ages.assign(age=ages.age.astype(str).mask(ages.subject == 0, "unknown")), "age")


def test_results_of_simulated_epochs_are_marked():
    epochs = dk.meg.simulate_visit("CTF", 1, 1, trials=10)
    trials = dk.meg.project(epochs, dipole := dk.meg.fit_dipole(epochs.average()))
    table, dipoles = dk.meg.measure_study({("CTF", 1, 1): epochs})
    components = dk.meg.variance_components(dk.meg.simulate_table(rows=3), method="reml")
    results = [
        *(dipole, dk.meg.fit_dipoles(epochs, (0.02, 0.02)), trials, dipoles, components),
        *(dk.meg.find_peaks(dk.meg.group_averages(trials)), dk.meg.measure_visit(epochs)),
        *(dk.meg.icc(components), dk.meg.plan(components, sites=3, subjects=9)),
    ]
    assert all(result.attrs["simulated"] for result in results) and table.simulated.all()
