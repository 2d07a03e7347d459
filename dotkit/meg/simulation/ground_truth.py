"""The study design of Ou et al. (2007), with simulated effects of known variance."""

from dataclasses import astuple, dataclass
from itertools import product

import numpy as np
import pandas as pd

from dotkit.core.exceptions import InputError
from dotkit.meg.simulation.sensor_arrays import System

SITES: tuple[System, ...] = ("VectorView", "CTF", "Magnes")
SUBJECTS = range(1, 7)
# Subjects 2 and 4 missed a site, and one visit of subject 1 was dropped.
_MISSED = {("Magnes", 2, 1), ("Magnes", 2, 2), ("CTF", 4, 1), ("CTF", 4, 2), ("CTF", 1, 2)}
VISITS = tuple(visit for visit in product(SITES, SUBJECTS, (1, 2)) if visit not in _MISSED)


@dataclass(frozen=True)
class Variances:
    """The ground-truth mean and variance components of one feature.

    Parameters
    ----------
    mean
        In ms or nAm.
    site, subject, visit, trial
        Variances, in the squared unit. ``trial`` is that of an average of five trials.
    """

    mean: float
    site: float
    subject: float
    visit: float
    trial: float

    def __post_init__(self) -> None:
        if not all(0 <= variance < np.inf for variance in astuple(self)[1:]):
            raise InputError(f"Variances must be finite and not negative, got {self}.")

    @property
    def shares(self) -> list[float]:
        """The fractions of the total variance due to site, subject, visit and trial."""
        variances = astuple(self)[1:]
        return [variance / sum(variances) for variance in variances]

    def of_visits(self, seed: int | list[int]) -> dict[tuple[str, int, int], float]:
        """Draw the true mean of each visit.

        Parameters
        ----------
        seed
            Random seed.

        Returns
        -------
        dict
            The mean for each (site, subject, visit).
        """
        rng = np.random.default_rng(seed)
        sites = dict(zip(SITES, np.sqrt(self.site) * rng.standard_normal(len(SITES)), strict=True))
        subjects = np.sqrt(self.subject) * rng.standard_normal(len(SUBJECTS))
        visit_effects = np.sqrt(self.visit) * rng.standard_normal(len(VISITS))
        return {
            visit: self.mean + sites[visit[0]] + subjects[visit[1] - 1] + visit_effect
            for visit, visit_effect in zip(VISITS, visit_effects, strict=True)
        }


# In ms and nAm. These follow the paper's account of the shares; its own figures are not legible.
PLANTED = {
    ("N20m", "latency_ms"): Variances(21.0, site=0.15, subject=1.88, visit=0.21, trial=0.2),
    ("P35m", "latency_ms"): Variances(36.0, site=0.2, subject=2.5, visit=0.42, trial=0.3),
    ("N20m", "size_nAm"): Variances(22.0, site=0.7, subject=12.0, visit=3.0, trial=2.0),
    ("P35m", "size_nAm"): Variances(34.0, site=16.0, subject=22.0, visit=6.0, trial=4.0),
}
# simulate_table uses this feature's random stream, so it matches simulate_study for equal seeds.
_P35M_SIZE_INDEX = 3


def simulate_table(
    variances: Variances = PLANTED["N20m", "latency_ms"], *, rows: int = 60, seed: int = 0
) -> pd.DataFrame:
    """Simulate a feature table for the 31 visits directly from the mixed model.

    Parameters
    ----------
    variances
        The ground truth.
    rows
        Number of rows for each visit.
    seed
        Random seed.

    Returns
    -------
    pandas.DataFrame
        The columns ``site``, ``subject``, ``visit``, ``value`` and ``simulated``.
    """
    means = variances.of_visits([seed, _P35M_SIZE_INDEX])
    table = pd.DataFrame(list(means), columns=["site", "subject", "visit"]).assign(
        value=list(means.values())
    )
    table = table.loc[table.index.repeat(rows)].reset_index(drop=True)
    table["value"] += np.sqrt(variances.trial) * np.random.default_rng([seed, 99]).standard_normal(
        len(table)
    )
    return table.assign(simulated=True)
