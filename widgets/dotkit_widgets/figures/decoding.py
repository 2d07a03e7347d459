"""Figures of HD-DOT data quality, decoded runs and decoding scores."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from dotkit import decoding, fnirs
from dotkit.core.provenance import decode_attribute
from dotkit_widgets.drawing.probe_projection import project_probe
from dotkit_widgets.figures.canvas import Canvas, escape_mathtext, new_figure
from dotkit_widgets.style import ACCENT, AMBER, GRID, INK, MUTED, RED, SERIES, format_axis_label

_MAX_TICK_LABELS = 20


def data_quality(recording: fnirs.Recording, *, max_variation: float = 0.075) -> Canvas:
    """Plot intensity against distance, the pulse SNR over the cap, and GVTD.

    Parameters
    ----------
    recording
        Recording of raw intensities. The longest wavelength is plotted.
    max_variation
        Coefficient of variation (SD divided by mean) above which a channel is rejected.

    Returns
    -------
    matplotlib.figure.Figure
        Three panels.
    """
    quality = fnirs.channel_quality(recording, max_variation=max_variation)
    good, distance = quality["good"].values, quality["distance"].values
    density = fnirs.optical_density(recording.data.sel(wavelength=max(recording.probe.wavelengths)))
    figure, (intensity_axes, cap_axes, motion_axes) = new_figure(
        1,
        3,
        title=f"Data quality at {density['wavelength'].item():g} nm",
        simulated=recording.simulated,
        size=(11, 3.5),
        width_ratios=(1, 1.35, 1.1),
    )
    mean_intensity = quality["mean_intensity"].sel(wavelength=density["wavelength"])
    intensity_axes.plot(distance[good], mean_intensity[good], "o", ms=3, alpha=0.5, label="good")
    intensity_axes.plot(distance[~good], mean_intensity[~good], "x", color=RED, label="rejected")
    intensity_axes.set(
        xlabel="source-detector distance (mm)", ylabel="mean light (a.u.)", yscale="log"
    )
    intensity_axes.legend()

    ends = pd.DataFrame({end: density[end].values for end in ("source", "detector")})
    by_end = ends.assign(snr=fnirs.pulse_snr(density).values)[good].melt("snr", value_name="optode")
    snr, positions = by_end.groupby("optode")["snr"].mean(), project_probe(recording.probe)
    rejected_pairs = ends[~good & (distance <= distance[good].max(initial=0))].itertuples(
        index=False
    )
    cap_axes.add_collection(
        LineCollection(
            [(positions[s], positions[d]) for s, d in rejected_pairs], color=RED, lw=0.8, zorder=1
        )
    )
    points = np.reshape([positions[name] for name in snr.index], (-1, 2))
    size = min(110, 6000 / max(len(points), 1))
    markers = cap_axes.scatter(
        *points.T, size, snr.to_numpy(), edgecolors=INK, linewidths=0.3, zorder=2
    )
    figure.colorbar(markers, ax=cap_axes, label="SNR (dB)", shrink=0.9)
    cap_axes.set(xlabel="across (mm); rejected channels are red", ylabel="up (mm)")
    cap_axes.set_aspect("equal", "datalim")

    nearest = good & (distance <= 1.5 * distance[good].min(initial=np.inf))
    gvtd = fnirs.gvtd(density.isel(channel=nearest))[1:]
    motion_axes.plot(gvtd.time, 1000 * gvtd, linewidth=0.5)
    motion_axes.set(xlabel="time (s)", ylabel="GVTD (× 0.001)", ylim=(0, None))
    for axes, name in zip(
        (intensity_axes, cap_axes, motion_axes),
        ("Fall-off", "The pulse at each optode", "Motion in the nearest channels"),
        strict=True,
    ):
        axes.set_title(name)
    return figure


def timeline(decoded: xr.Dataset) -> Canvas:
    """Plot the template correlations through a run, and the decoded label beside the stimulus.

    Parameters
    ----------
    decoded
        Result of `dotkit.decoding.decode`.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels against time in s.
    """
    figure, (upper, lower) = new_figure(
        2, title="A decoded run", simulated=bool(decoded.simulated), sharex=True, size=(9.5, 5)
    )
    correlations, time = decoded["correlation"].transpose("time", ...), decoded["time"].values
    design, rows = _get_design(decoded), label_rows(decoded)
    if design["cycle"] is None:
        upper.plot(
            time,
            correlations,
            lw=1,
            label=[escape_mathtext(name) for name in correlations.condition.values],
        )
        upper.axhline(decoded.threshold, color=INK, ls="--", lw=0.8, label="threshold")
        upper.set(ylabel="correlation with template", ylim=(-1, 1))
        upper.legend(ncols=4, loc="lower right", bbox_to_anchor=(1, 0.96))
        lower.set_yticks(list(rows.values()), map(escape_mathtext, rows))
        lower.fill_between(
            time, _get_label_heights(decoded["stimulus"], rows), step="post", color=GRID
        )
        truth_label = "on the screen"
    else:
        mesh = upper.pcolormesh(
            time, list(rows.values()), correlations.T, cmap="RdBu_r", vmin=-1, vmax=1
        )
        figure.colorbar(mesh, ax=upper, label="correlation", pad=0.01)
        upper.set_ylabel(f"template ({design['unit']})")
        lower.set_ylabel(f"position ({design['unit']})")
        truth_label = f"on the screen {design['test'][0]:g} s earlier"
    truth = _get_label_heights(decoded["stimulus" if design["cycle"] is None else "truth"], rows)
    lower.step(time, truth, where="post", color=MUTED, lw=1, label=truth_label)
    lower.plot(
        time, _get_label_heights(decoded["decoded"], rows), ".", color=RED, ms=3.5, label="decoded"
    )
    lower.set(xlabel="time (s)", xlim=(time[0], time[-1]))
    lower.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.96))
    return figure


def label_rows(decoded: xr.Dataset) -> dict[str, float]:
    """Return the vertical position of each label in a timeline.

    Parameters
    ----------
    decoded
        Result of `dotkit.decoding.decode`.

    Returns
    -------
    dict
        For a sweep, each condition's position. Otherwise its index, with "rest" at 0.
    """
    names = decoded["condition"].values.tolist()
    if "error" in decoded:
        return {name: float(name) for name in names}
    heights = [-1, 1] if len(names) == 2 else range(1, len(names) + 1)
    return {"rest": 0, **dict(zip(names, heights, strict=True))}


def scores(
    result: xr.Dataset,
    curves: xr.Dataset | None = None,
    *,
    by: Literal["run", "sitting", "subject"] = "run",
) -> Canvas:
    """Plot the train-test score matrix, beside ROC curves or a sweep's error by position.

    Parameters
    ----------
    result
        Result of `dotkit.decoding.pairings`.
    curves
        Result of `dotkit.decoding.roc`.
    by
        Level to which the matrix is averaged, as in `dotkit.decoding.matrix`.

    Returns
    -------
    matplotlib.figure.Figure
        One or two panels.
    """
    has_second_panel = curves is not None or "error" in result
    figure, axes = new_figure(
        1,
        1 + has_second_panel,
        title="Scores",
        simulated=bool(result.simulated),
        size=(5.2 + 5 * has_second_panel, 4.4),
    )
    if curves is not None:
        _draw_curves(axes[0], curves)
    elif has_second_panel:
        _draw_errors(axes[0], result)
    values = decoding.matrix(result, by)
    label, (chance_level, best) = format_axis_label(values), _get_score_range(result)
    if "pair" in values.dims:
        values, label = values.mean("pair"), "mean AUC"
    colours = {"cmap": "viridis" if best else "viridis_r", "vmin": min(chance_level, best)}
    mesh = axes[-1].imshow(values, vmax=max(chance_level, best), **colours)
    figure.colorbar(mesh, ax=axes[-1], label=f"{label}; chance is {chance_level:g}", shrink=0.9)
    step = -(-len(values) // _MAX_TICK_LABELS)
    ticks, names = (
        range(0, len(values), step),
        [escape_mathtext(n) for n in values["train"].values[::step]],
    )
    axes[-1].set_xticks(ticks, names, rotation=90, fontsize=8)
    axes[-1].set_yticks(ticks, names, fontsize=8)
    axes[-1].set(xlabel="tested on", ylabel="trained on")
    axes[-1].grid(False)
    axes[-1].set_title("P is the subject, S the session" + " and R the run" * (by == "run"))
    return figure


def comparison(results: Mapping[str, xr.Dataset], *, title: str = "Mean scores") -> Canvas:
    """Plot the mean scores of several analyses, such as one for each optode array.

    Parameters
    ----------
    results
        Results of `dotkit.decoding.pairings`, by legend label.
    title
        Title of the figure.

    Returns
    -------
    matplotlib.figure.Figure
        Bars grouped by the relation between the training and test runs.
    """
    first = next(iter(results.values()))
    name = "auc" if "auc" in first else "error"
    figure, (axes,) = new_figure(title=title, simulated=bool(first.simulated), size=(9.5, 3.6))
    width = 0.8 / len(results)
    for index, (label, result) in enumerate(results.items()):
        means = decoding.summary(result).groupby("relation", sort=False)[name].mean()
        positions = np.arange(len(means)) + (index + 0.5) * width - 0.4
        bars = axes.bar(positions, means, 0.92 * width, label=escape_mathtext(label))
        label_box = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.bar_label(bars, fmt="%.2f" if name == "auc" else "%.3g", padding=2, bbox=label_box)
    axes.axhline(_get_score_range(first)[0], color=INK, ls="--", lw=0.8, label="chance")
    axes.set_xticks(range(len(means)), [f"tested on the\n{relation}" for relation in means.index])
    better = "higher" if name == "auc" else "lower"
    axes.set_ylabel(f"{format_axis_label(first[name])}; {better} is better")
    axes.grid(False, axis="x")
    axes.margins(y=0.1)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _draw_curves(axes: Axes, curves: xr.Dataset) -> None:
    for index, name in enumerate(curves["pair"].values):
        curve, colour = curves.sel(pair=name), SERIES[index % len(SERIES)]
        label = f"{escape_mathtext(name)}: AUC {curve.auc.item():.2f}, J {curve.youden.item():.2f}"
        axes.plot(1 - curve.specificity, curve.sensitivity, color=colour, label=label)
        best = curve.sel(threshold=curve.best_threshold)
        axes.plot(1 - best.specificity, best.sensitivity, "o", color=colour)
    axes.plot([0, 1], [0, 1], color=MUTED, ls="--", lw=0.8)
    axes.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    axes.legend(loc="lower right", title="Dots: the largest J,\nsensitivity + specificity − 1")


def _draw_errors(axes: Axes, result: xr.Dataset) -> None:
    errors = result["error_by_position"]
    within = result["train_subject"] == result["test_subject"]
    for label, is_selected, colour in (("within", within, ACCENT), ("between", ~within, AMBER)):
        if errors.where(is_selected).count():
            mean = errors.where(is_selected).mean(["train", "test"])
            axes.plot(mean.position, mean, ".-", color=colour, label=f"{label} subjects")
    axes.axhline(_get_score_range(result)[0], color=INK, ls="--", lw=0.8, label="chance")
    axes.set(
        xlabel=format_axis_label(errors.position), ylabel=format_axis_label(errors), ylim=(0, None)
    )
    if errors.units == "°":
        axes.set_xticks([0, 90, 180, 270], ["0\nright", "90\nup", "180\nleft", "270\ndown"])
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1)


def _get_design(result: xr.Dataset) -> dict[str, Any]:
    design = result.attrs["design"]  # JSON text in results stored by 0.1.0.
    return decode_attribute(design)


def _get_score_range(result: xr.Dataset) -> tuple[float, float]:
    """Return the chance-level score and the perfect score."""
    return (0.5, 1) if "auc" in result else (_get_design(result)["cycle"] / 4, 0)


def _get_label_heights(labels: xr.DataArray, rows: Mapping[str, float]) -> np.ndarray:
    return np.array([rows.get(label, np.nan) for label in labels.values])
