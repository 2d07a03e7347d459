from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import dotkit as dk
from dotkit.meg import variance_components
from dotkit.meg.mixed_model.design import build_design
from dotkit.meg.mixed_model.gibbs_sampler import sample_posterior
from dotkit.meg.mixed_model.mcmc_diagnostics import compute_diagnostics

EFFECTS = ["site", "subject", "site:subject:visit"]
TABLE = dk.meg.simulate_table(rows=8)


@pytest.mark.parametrize(
    ("name", "value", "effects"),
    [
        ("simulated_unbalanced", "value", EFFECTS),
        ("penicillin", "diameter", ["plate", "sample"]),
        ("pastes", "strength", ["batch", "cask:batch"]),
    ],
)
def test_variance_components_reml_matches_lme4(data, name, value, effects):
    directory = data / "meg" / "reference"
    reference = pd.read_csv(directory / "reml_lme4.csv", index_col=[0, 1]).loc[name, "value"]
    actual = variance_components(
        directory / f"{name}.csv", value=value, effects=effects, method="reml"
    )
    np.testing.assert_allclose(actual.variance, reference[[*effects, "Residual"]], rtol=1e-4)
    statistics = [actual["mean"], actual.mean_se, actual.criterion]
    np.testing.assert_allclose(
        statistics, reference[["mean", "mean_se", "reml_criterion"]], rtol=1e-4
    )
    assert list(actual.component) == [*effects, "residual"]


def test_variance_components_gamma_prior_matches_quadrature(data):
    directory = data / "meg" / "reference"
    exact = pd.read_csv(directory / "posterior_quadrature.csv")
    result = variance_components(
        directory / "simulated_unbalanced.csv", prior="gamma", draws=25_000
    )
    assert result.ess.min() > 30_000
    assert result.r_hat.max() < 1.01
    np.testing.assert_allclose(result.variance, exact["q50"], rtol=0.04)
    np.testing.assert_allclose(result.variance_interval, exact[["q2.5", "q97.5"]], rtol=0.2)


def test_variance_components_default_prior_matches_quadrature():
    rng = np.random.default_rng(1)
    values = rng.normal(rng.normal(0, 0.4, (5, 1)), 1, (5, 6))
    table = pd.DataFrame({"group": np.repeat(np.arange(5), 6), "value": values.ravel()})
    between, within = np.meshgrid(np.linspace(1e-4, 12, 6000), np.linspace(0.4, 2.5, 300))
    mean_variance = between**2 + within**2 / 6
    log_posterior = -25 * np.log(within) - 30 * values.var(axis=1).mean() / (2 * within**2)
    log_posterior -= 2 * np.log(mean_variance) + 5 * values.mean(axis=1).var() / (2 * mean_variance)
    log_posterior -= 2 * sum(np.log1p(sd**2 / values.var() / 3) for sd in (between, within))
    cdf = np.exp(log_posterior - log_posterior.max()).sum(axis=0).cumsum()
    exact = np.interp([0.25, 0.5, 0.975], cdf / cdf[-1], between[0])
    draws = variance_components(table, effects=["group"], draws=40_000).variance_draws[..., 0]
    np.testing.assert_allclose(np.sqrt(np.quantile(draws, [0.25, 0.5, 0.975])), exact, rtol=0.03)


@given(st.integers(0, 2**16), st.booleans())
def test_variance_components_reml_criterion_matches_dense_formula(seed, fixed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(0, [3, 5, 4], (90, 3)), columns=list("abc"))
    table["value"] = rng.standard_normal(90) + sum(rng.standard_normal(5)[table[f]] for f in "abc")
    options = {"effects": ["a", "b", "c", "a:b"], "fixed": "a" if fixed else None}
    result = variance_components(table, method="reml", **options)
    covariance = result.variance.values[-1] * np.eye(90)
    for effect, variance in zip(result.component.values[:-1], result.variance.values, strict=False):
        labels = table[effect.split(":")].to_numpy()
        covariance += variance * (labels[:, None] == labels).all(axis=2)
    x = np.c_[np.ones(90), table[["a"]] == 1, table[["a"]] == 2][:, : 3 if fixed else 1]
    inverse = np.linalg.inv(covariance)
    residuals = table.value - x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse @ table.value)
    logs = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(x.T @ inverse @ x)[1]
    expected = logs + residuals @ inverse @ residuals + (90 - x.shape[1]) * np.log(2 * np.pi)
    assert result.criterion == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", ["bayes", "reml"])
def test_variance_components_fractions_are_unit_invariant(method):
    fractions = [
        variance_components(TABLE.assign(value=TABLE.value * unit), method=method).share
        for unit in (1, 1e-3, 1e-9)
    ]
    np.testing.assert_allclose(fractions[1:], [fractions[0]] * 2, atol=1e-5)


def test_sample_posterior_intervals_have_nominal_coverage():
    truth, covered = dk.meg.PLANTED["N20m", "latency_ms"], []
    for seed in range(150):
        design = build_design(dk.meg.simulate_table(rows=10, seed=seed), "value", EFFECTS, None)
        low, high = np.quantile(
            sample_posterior(design, "half_t", 1, 2000, 200, seed).variances[0],
            [0.025, 0.975],
            axis=0,
        )
        covered.append((low < astuple(truth)[1:]) & (astuple(truth)[1:] < high))
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.045)


def test_compute_diagnostics_gives_ar1_ess_and_detects_stuck_chain():
    chains = lfilter([1], [1, -0.8], np.random.default_rng(0).standard_normal((4, 20_000)))
    r_hat, ess = compute_diagnostics(chains)
    assert r_hat < 1.005
    assert ess == pytest.approx(chains.size * 0.2 / 1.8, rel=0.1)
    assert compute_diagnostics(chains + np.c_[[0, 0, 0, 2]])[0] > 1.1


def test_variance_components_from_spreadsheet_csv_matches_and_saves(tmp_path):
    table = TABLE.replace({"CTF": "Zürich"})
    text = table.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "t.csv").write_text(f"Latencies\n\n{text};;;\n", encoding="utf-8-sig")
    expected = variance_components(table, draws=200)
    xr.testing.assert_allclose(variance_components(tmp_path / "t.csv", draws=200), expected)
    dk.save(expected, tmp_path / "result.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "result.nc"), expected)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (TABLE[TABLE.site == "CTF"], "site has only one level"),
        (TABLE.assign(site=TABLE.subject), "site is confounded with subject"),
        (TABLE.groupby(["site", "subject", "visit"]).head(1), "is the residual"),
        (TABLE.assign(value=1.0), "Every value is the same"),
        (TABLE.drop(columns="visit"), "no columns named 'visit'"),
        (TABLE.assign(value="n/a"), "No row has"),
        (TABLE.assign(value="12 ms"), "not a number"),
    ],
)
def test_variance_components_with_invalid_table_raises(table, cause):
    with pytest.raises(dk.InputError, match=cause):
        variance_components(table)


@pytest.mark.parametrize(
    ("table", "note"),
    [
        (
            TABLE.assign(value=TABLE.value.where(TABLE.index != 7)),
            "1 of 248 rows for missing.*row 7",
        ),
        (TABLE.assign(site=TABLE.site.where(TABLE.index != 7, "ctf ")), "case or spaces"),
        (
            TABLE.assign(site=TABLE.subject % 2).drop(columns="visit").assign(visit=TABLE.visit),
            "site is confounded",
        ),
    ],
)
def test_variance_components_with_irregular_table_warns(table, note):
    with pytest.warns(dk.DataWarning, match=note):
        variance_components(table, method="reml")
