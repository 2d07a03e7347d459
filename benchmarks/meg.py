"""Variance components against JAGS, and dipole fits against MNE."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Benchmark, Run, get_data_directory

DRAWS, BURN_IN = 100_000, 1000
_MODEL = """model {
    for (c in 1:length(n)) {
        means[c] ~ dnorm(mu + a[site[c]] + b[subject[c]] + v[c], n[c] * tau[4])
        v[c] ~ dnorm(0, tau[3])
    }
    within ~ dgamma((sum(n) - length(n)) / 2, tau[4] / 2)
    for (i in 1:max(site)) { a[i] ~ dnorm(0, tau[1]) }
    for (j in 1:max(subject)) { b[j] ~ dnorm(0, tau[2]) }
    for (k in 1:4) { tau[k] ~ dgamma(0.01, 0.01) }
    mu ~ dnorm(0, 1.0E-4)
}"""
_SCRIPT = f"""load glm
model in model.bug
data in data.R
compile, nchains(1)
initialize
update {BURN_IN}
monitor tau
monitor mu
update {DRAWS}
coda *
exit
"""


def _get_table_path() -> Path:
    return get_data_directory() / "meg" / "reference" / "simulated_unbalanced.csv"


def prepare_gibbs() -> Run:
    from dotkit.meg.mixed_model.design import build_design
    from dotkit.meg.mixed_model.gibbs_sampler import sample_posterior
    from dotkit.meg.mixed_model.variance_components import EFFECTS

    _get_table_path().stat()
    design = build_design(_get_table_path(), "value", EFFECTS, None)

    def run_benchmark(draws=DRAWS):
        posterior = sample_posterior(design, "gamma", 1, draws, BURN_IN, 0)
        return np.c_[posterior.variances[0], posterior.flat[0]].T

    run_benchmark(100)
    return run_benchmark


def prepare_jags() -> Run:
    """On sufficient statistics, with the glm module's block sampler."""
    import pandas as pd

    cells = pd.read_csv(_get_table_path()).groupby(["site", "subject", "visit"])["value"]
    columns = {
        "n": cells.size(),
        "means": cells.mean(),
        "site": cells.size().index.codes[0] + 1,
        "subject": cells.size().index.codes[1] + 1,
        "within": [(cells.var(ddof=0) * cells.size()).sum()],
    }
    data = "".join(f"{k} <- c({', '.join(map(str, v))})\n" for k, v in columns.items())

    def run_benchmark():
        with tempfile.TemporaryDirectory() as directory:
            for name, text in {"model.bug": _MODEL, "data.R": data, "run.jags": _SCRIPT}.items():
                Path(directory, name).write_text(text)
            subprocess.run(["jags", "run.jags"], cwd=directory, check=True, capture_output=True)
            return Path(directory, "CODAchain1.txt").read_bytes()

    return run_benchmark


def _get_chains(result) -> np.ndarray:
    """Four variances and the mean."""
    if isinstance(result, bytes):
        result = np.array(result.split()[1::2], float).reshape(5, -1)
        result[:4] = 1 / result[:4]
    return result


def _compute_min_ess(result) -> float:
    from dotkit.meg.mixed_model.mcmc_diagnostics import compute_diagnostics

    return min(compute_diagnostics(chain[None])[1] for chain in _get_chains(result))


def _compare_medians(actual, reference):
    ratios = np.median(_get_chains(actual), axis=1) / np.median(_get_chains(reference), axis=1)
    return {"worst_median_difference": np.abs(ratios - 1).max(), "ess": _compute_min_ess(actual)}


def _read_averages():
    import mne

    directory = get_data_directory() / "meg"
    ctf = mne.read_evokeds(directory / "ctf151_somatosensory-ave.fif", "average", verbose=False)
    neuromag = mne.read_evokeds(
        directory / "vectorview_auditory-ave.fif", "Right Auditory", verbose=False
    )
    return [
        (ctf.crop(0.03, 0.06), mne.make_ad_hoc_cov(ctf.info, verbose=False)),
        (
            neuromag.crop(0.075, 0.105),
            mne.read_cov(directory / "vectorview_auditory-cov.fif", verbose=False),
        ),
    ]


def prepare_dipoles() -> Run:
    import dotkit as dk

    averages = _read_averages()

    def run_benchmark():
        fits = [
            dk.meg.fit_dipoles(evoked, evoked.times[[0, -1]], noise=cov, centre=(0, 0, 40))
            for evoked, cov in averages
        ]
        return np.vstack([np.c_[fit["position"], fit["goodness"]] for fit in fits])

    run_benchmark()
    return run_benchmark


def prepare_mne_dipoles() -> Run:
    """With one BLAS thread, which costs it the least CPU time."""
    import mne

    from dotkit.core.parallel import limit_blas_threads

    averages, sphere = _read_averages(), mne.make_sphere_model((0, 0, 0.04), 0.09, verbose=False)

    def run_benchmark(averages=averages):
        with limit_blas_threads():
            fits = [
                mne.fit_dipole(*arguments, sphere, verbose="error")[0] for arguments in averages
            ]
        return np.vstack([np.c_[1e3 * fit.pos, fit.gof / 100] for fit in fits])

    run_benchmark([(averages[0][0].copy().crop(0.04, 0.04), averages[0][1])])
    return run_benchmark


def _compare_dipoles(actual, reference):
    return {
        "median_distance_mm": np.median(np.linalg.norm(actual[:, :3] - reference[:, :3], axis=1)),
        "worst_goodness_lost": (reference[:, 3] - actual[:, 3]).max(),
    }


BENCHMARKS = [
    Benchmark(
        "variance-gibbs",
        "JAGS",
        prepare_gibbs,
        prepare_jags,
        _compare_medians,
        work=_compute_min_ess,
    ),
    Benchmark(
        "dipole-fit", "mne.fit_dipole", prepare_dipoles, prepare_mne_dipoles, _compare_dipoles
    ),
]
