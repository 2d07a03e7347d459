"""Figures of MEG fields, and of variability between visits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import LogNorm

from dotkit.meg import Variances
from dotkit.meg.dipole_fit.head_sphere import CENTRE_MM
from dotkit_widgets.figures.canvas import LEGEND, Canvas, escape_mathtext, new_figure
from dotkit_widgets.style import ACCENT, AMBER, INK, MUTED, SERIES

DIVERGENCE_RANGE = (0.03, 5.0)
_MAX_SUBJECTS = 8


def _get_factor_name(component: str) -> str:
    """Return a component's short name, such as "visit" for "site:subject:visit"."""
    return "trial" if component == "residual" else component.rsplit(":", 1)[-1]


def field_maps(averages: Mapping[str, Any], time: float, *, simulated: bool = False) -> Canvas:
    """Plot magnetic field topographies from above, without planar gradiometers.

    Parameters
    ----------
    averages
        ``mne.Evoked`` objects, by panel title.
    time
        Latency in s. The nearest sample is plotted.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each average, in fT.
    """
    figure, panels = new_figure(
        1,
        len(averages),
        title=f"The field at {1e3 * time:.0f} ms, nose up",
        simulated=simulated
        or any(item.info["description"] == "simulated" for item in averages.values()),
        size=(10, 3.9),
    )
    for axes, (name, evoked) in zip(panels, averages.items(), strict=True):
        evoked = evoked.copy().pick("mag", exclude="bads")
        to_head = evoked.info["dev_head_t"]["trans"]
        sensor_positions = np.array([item["loc"][:3] for item in evoked.info["chs"]])
        x, y, z = (1e3 * (sensor_positions @ to_head[:3, :3].T + to_head[:3, 3]) - CENTRE_MM).T
        x, y = np.array([x, y]) * np.arctan2(np.hypot(x, y), z) / np.hypot(x, y)
        field = 1e15 * evoked.data[:, np.abs(evoked.times - time).argmin()]
        levels = np.abs(field).max() * np.linspace(-1, 1, 20)
        contours = axes.tricontourf(x, y, field, levels, cmap="RdBu_r")
        axes.plot(x, y, ".", color=MUTED, markersize=1.5)
        axes.set_aspect("equal", "datalim")
        axes.set_title(escape_mathtext(name), loc="center")
        axes.set_axis_off()
        ticks = np.trunc(levels[-1] * np.array([-1, 0, 1]))
        figure.colorbar(contours, label="field (fT)", ticks=ticks, location="bottom", shrink=0.6)
    return figure


def time_courses(dipoles: xr.Dataset, subjects: list[Any], *, simulated: bool = False) -> Canvas:
    """Plot the dipole moment of each visit.

    Parameters
    ----------
    dipoles
        The dipoles from `dotkit.meg.measure_study`.
    subjects
        Labels of the subjects to plot.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each subject, in nAm.
    """
    figure, panels = new_figure(
        1,
        len(subjects),
        title="Dipole moments; later visits are dashed",
        simulated=simulated or bool(dipoles.attrs.get("simulated")),
        size=(10, 3.3),
        sharey=True,
    )
    sites = sorted(set(dipoles["site"].values))
    for axes, subject in zip(panels, subjects, strict=True):
        labelled_sites = set()
        for moment in dipoles["moment"][dipoles["subject"].values == subject]:
            site = moment["site"].item()
            style = (
                {"linestyle": "--"} if site in labelled_sites else {"label": escape_mathtext(site)}
            )
            colour = SERIES[sites.index(site) % len(SERIES)]
            axes.plot(1e3 * moment["time"], moment, color=colour, **style)
            labelled_sites.add(site)
        axes.set(title=escape_mathtext(f"subject {subject}"), xlabel="time (ms)")
    panels[0].set_ylabel("moment (nAm)")
    panels[0].legend()
    return figure


def shares(
    fits: Mapping[str, xr.Dataset],
    truths: Mapping[str, Variances] | None = None,
    *,
    simulated: bool = False,
) -> Canvas:
    """Plot each variance component's fraction of the total, with its 95% interval.

    Parameters
    ----------
    fits
        Results of `dotkit.meg.variance_components`, by panel title.
    truths
        Ground-truth variances of a simulation, under the same titles.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each fit. The tick labels give the variances.
    """
    figure, panels = new_figure(
        1,
        len(fits),
        title="Shares of the variance",
        simulated=simulated or any(fit.attrs.get("simulated") for fit in fits.values()),
        size=(10, 3.5),
        sharey=True,
    )
    for axes, (name, fit) in zip(panels, fits.items(), strict=True):
        labels = [
            f"{escape_mathtext(_get_factor_name(component))}\n{float(f'{variance:.2g}'):g}"
            for component, variance in zip(
                fit["component"].values, fit["variance"].values, strict=True
            )
        ]
        axes.bar(labels, fit["share"], color=ACCENT, label="median")
        if "share_interval" in fit:
            axes.vlines(labels, *fit["share_interval"].values.T, color=INK, label="95% interval")
        if truths:
            axes.plot(labels, truths[name].shares, "D", color=AMBER, label="ground truth")
        axes.set(title=escape_mathtext(name), ylim=(0, 1))
        axes.grid(visible=False, axis="x")
    panels[0].set_ylabel("share of the variance")
    figure.supxlabel("component, above its variance in the measure's units squared", fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", **LEGEND)
    return figure


def histograms(
    found: xr.Dataset, label: str, *, title: str = "Each visit's histogram", simulated: bool = False
) -> Canvas:
    """Plot each visit's histogram, for at most eight subjects and eight sites.

    Parameters
    ----------
    found
        Result of `dotkit.meg.divergence`.
    label
        Name and units of the measure, for the horizontal axis.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        A row of panels for each site and a column for each subject.
    """
    subjects = list(dict.fromkeys(found["subject"].values))[:_MAX_SUBJECTS]
    sites = sorted(set(found["site"].values))
    rows = min(len(sites), _MAX_SUBJECTS)
    figure, panels = new_figure(
        rows,
        len(subjects),
        title=title,
        simulated=simulated or bool(found.attrs.get("simulated")),
        size=(10, 1.1 + 0.95 * rows),
        sharex=True,
        sharey=True,
    )
    for row, site, colour in zip(panels.reshape(rows, -1), sites, 2 * SERIES, strict=False):
        row[0].set_ylabel(escape_mathtext(site), fontsize=9)
        for axes, subject in zip(row, subjects, strict=True):
            is_selected = (found["site"].values == site) & (found["subject"].values == subject)
            if not is_selected.any():
                axes.text(0.5, 0.5, "no visit", color=MUTED, ha="center", transform=axes.transAxes)
            for visit in found["histogram"].values[is_selected]:
                axes.fill_between(found["bin"], visit, step="mid", color=colour, alpha=0.5, lw=0)
    for axes, subject in zip(panels, subjects, strict=False):
        axes.set_title(escape_mathtext(f"subject {subject}"))
    figure.supxlabel(escape_mathtext(label), fontsize=10)
    figure.supylabel("share of a visit's values", fontsize=10)
    return figure


def divergences(found: Mapping[str, xr.Dataset], *, simulated: bool = False) -> Canvas:
    """Plot the symmetrised Kullback-Leibler divergences between visits, grouped by subject.

    Parameters
    ----------
    found
        Results of `dotkit.meg.divergence`, by panel title.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One matrix for each result, in nat. Its title gives the permutation baseline.
    """
    figure, panels = new_figure(
        1,
        len(found),
        title="Divergence between visits",
        simulated=simulated or any(result.attrs.get("simulated") for result in found.values()),
        size=(10, 1.2 + 8 / max(len(found), 2)),
    )
    for axes, (name, result) in zip(panels, found.items(), strict=True):
        values = result["divergence"].clip(*DIVERGENCE_RANGE)
        image = axes.imshow(values, cmap="viridis", norm=LogNorm(*DIVERGENCE_RANGE))
        subjects, starts, counts = np.unique(
            result["subject"], return_index=True, return_counts=True
        )
        for start in starts[starts > 0]:
            axes.axhline(start - 0.5, color="white", linewidth=0.8)
            axes.axvline(start - 0.5, color="white", linewidth=0.8)
        ticks = (starts + (counts - 1) / 2, [escape_mathtext(subject) for subject in subjects])
        axes.set_xticks(*ticks)
        axes.set_yticks(*ticks)
        axes.set_title(
            f"{escape_mathtext(name)}\nchance gives {result['baseline'].median().item():.2f}"
        )
        axes.set_xlabel("visits, by subject")
        axes.grid(visible=False)
    figure.colorbar(image, ax=panels, label="symmetrised KL (nat)", shrink=0.8, format="%g")
    return figure
