"""Extraction of peak latencies and amplitudes from each visit's epochs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.intervals import Interval
from dotkit.core.progress import track_progress
from dotkit.core.provenance import add_provenance, is_simulated
from dotkit.core.xarray_utils import build_variable
from dotkit.meg.dipole_fit.fitting import Direction, fit_dipole, project
from dotkit.meg.dipole_fit.mne_input import MegData
from dotkit.meg.dipole_fit.whitening import NoiseCovariance
from dotkit.meg.features.peak_detection import N20M, P35M, Deflection, find_peaks, group_averages

Visit = tuple[Any, Any, Any]


class DipoleOptions(TypedDict, total=False):
    """The options of `fit_dipole`."""

    window: Interval
    noise: NoiseCovariance
    condition: str | int | None
    centre: Sequence[float] | None
    radius: float | None
    positive: Direction


class VisitOptions(DipoleOptions, total=False):
    """The options of `measure_visit`."""

    deflections: Sequence[Deflection]
    size: int
    variant: Literal["default", "original"]
    seed: int


def measure_visit(
    epochs: MegData,
    deflections: Sequence[Deflection] = (N20M, P35M),
    *,
    size: int = 5,
    variant: Literal["default", "original"] = "default",
    seed: int = 0,
    **fit: Unpack[DipoleOptions],
) -> xr.Dataset:
    """Fit a dipole to the average, project the trials, average them in groups and find the peaks.

    Parameters
    ----------
    epochs
        MNE's Epochs, or their FIF file.
    deflections
        The peaks to find.
    size, variant, seed
        Passed to `group_averages`.
    **fit
        Passed to `fit_dipole`.

    Returns
    -------
    xarray.Dataset
        The variables of `fit_dipole` and of `find_peaks`.
    """
    dipole = fit_dipole(epochs, **fit)
    trials = project(epochs, dipole, condition=fit.get("condition"))
    peaks = find_peaks(group_averages(trials, size, variant=variant, seed=seed), deflections)
    return add_provenance(
        dipole.assign(peaks), "measure_visit", peaks, group_size=size, variant=variant, seed=seed
    )


def measure_study(
    visits: Mapping[Visit, MegData] | Iterable[tuple[Visit, MegData]],
    **options: Unpack[VisitOptions],
) -> tuple[pd.DataFrame, xr.Dataset]:
    """Run `measure_visit` on every visit, holding one visit's epochs in memory at a time.

    Parameters
    ----------
    visits
        Epochs or their files, keyed by (site, subject, visit).
    **options
        Passed to `measure_visit`.

    Returns
    -------
    table : pandas.DataFrame
        One row for each group average and deflection, with the columns ``site``, ``subject``,
        ``visit``, ``deflection``, ``latency_ms``, ``size_nAm``, ``doubtful`` and ``doubt``, and
        ``simulated`` if any visit is.
    dipoles : xarray.Dataset
        For each ``recording``: ``position``, ``moment`` and ``goodness``, on the first visit's
        times, and ``sphere_centre``, ``sphere_radius`` and ``sphere_source``.

    References
    ----------
    Ou, Golland and Hämäläinen (2007), MICCAI.
    """
    tables, dipoles = [], list[xr.Dataset]()
    pairs = visits.items() if isinstance(visits, Mapping) else visits
    for key, epochs in track_progress(pairs, "Visits"):
        labels = dict(zip(("site", "subject", "visit"), key, strict=True))
        with prefix_error_source(", ".join(f"{name} {label}" for name, label in labels.items())):
            visit = measure_visit(epochs, **options)
        peaks = visit[["latency", "size", "doubtful", "doubt"]].to_dataframe().reset_index()
        peaks["latency"] *= 1e3
        peaks = peaks.rename(columns={"latency": "latency_ms", "size": "size_nAm"})
        tables.append(pd.DataFrame(labels, peaks.index).join(peaks))
        dipole = visit[["position", "orientation", "moment", "goodness", "window_goodness"]]
        settings = dict(dipole.attrs)
        dipole = dipole.assign(
            sphere_centre=build_variable("axis", settings.pop("centre"), "centre", "mm"),
            sphere_radius=build_variable((), settings.pop("radius"), "radius", "mm"),
        ).assign_coords(sphere_source=settings.pop("sphere_source"))
        dipole.attrs = settings
        dipoles.append(
            (dipole.interp(time=dipoles[0]["time"]) if dipoles else dipole).assign_coords(labels)
        )
    if not tables:
        raise InputError("visits must not be empty.")
    table = pd.concat(tables, ignore_index=True)
    fits = xr.concat(dipoles, "recording", coords=["site", "subject", "visit", "sphere_source"])
    fits = add_provenance(fits, "measure_study", *dipoles)
    return table.assign(simulated=True) if is_simulated(fits) else table, fits
