"""Figures of channel quality."""

import numpy as np
import xarray as xr
from matplotlib.ticker import LogLocator

from dotkit_widgets.figures.canvas import Canvas, escape_mathtext, new_figure
from dotkit_widgets.style import ACCENT, AMBER, RED

_MAX_ANNOTATED_CHANNELS = 12
_USUAL_LIMITS = {"sci": 0.75, "peak_power": 0.1}


def contact_and_motion(quality: xr.Dataset, *, simulated: bool = False) -> Canvas:
    """Plot each channel's scalp coupling index against its peak power, and GVTD against time.

    Parameters
    ----------
    quality
        Result of `dotkit.fnirs.signal_quality`.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels.
    """
    figure, (contact, motion) = new_figure(
        1, 2, title="Contact and motion", simulated=simulated, width_ratios=(2, 3)
    )
    for is_selected, style in (
        (quality["good"], ("o", ACCENT, "good")),
        (~quality["good"], ("x", RED, "rejected")),
    ):
        subset = quality.isel(channel=is_selected.values)
        contact.plot(
            subset["sci"],
            subset["peak_power"],
            style[0],
            color=style[1],
            alpha=0.7,
            ms=5,
            label=style[2],
        )
    contact.axvline(_USUAL_LIMITS["sci"], color=AMBER, linestyle="--", label="usual limits")
    contact.axhline(_USUAL_LIMITS["peak_power"], color=AMBER, linestyle="--")
    contact.set(xlabel="scalp coupling index", ylabel="peak spectral power")
    contact.set_xlim(quality["sci"].fillna(0).values.min(initial=0) - 0.05, 1.05)
    contact.set_ylim(-0.02, 0.55)
    contact.legend(loc="upper left")
    has_sci = quality["sci"].notnull().any()
    hint = "Good contact lies at the upper right" if has_sci else "These data cannot show the pulse"
    contact.set_title(hint)
    motion.plot(quality["time"][1:], quality["gvtd"][1:], linewidth=0.7)
    motion.set(xlabel="time (s)", ylabel="GVTD (change per sample)", xmargin=0)
    median_gvtd = np.nan_to_num(quality["gvtd"].median().item())
    motion.set_ylim(0, max(motion.get_ylim()[1], 5 * median_gvtd))  # Do not magnify noise.
    motion.set_title("Motion stands out as spikes")
    return figure


def channel_quality(
    quality: xr.Dataset, *, max_variation: float | None = None, simulated: bool = False
) -> Canvas:
    """Plot the mean intensity and the coefficient of variation against channel distance.

    Parameters
    ----------
    quality
        Result of `dotkit.fnirs.channel_quality`.
    max_variation
        Rejection limit to draw, as a fraction (SD divided by mean).
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels. Up to twelve rejected channels are named.
    """
    figure, (intensity, variation) = new_figure(1, 2, title="Channel quality", simulated=simulated)
    good, distance = quality["good"].values, quality["distance"].values
    panels = (
        (intensity, quality["mean_intensity"].min("wavelength"), "mean light (instrument's units)"),
        (variation, 100 * quality["variation"].max("wavelength"), "variation (SD / mean, %)"),
    )
    for axes, array, label in panels:
        values = np.where(array > 0, array, np.nan)
        axes.plot(distance[good], values[good], "o", color=ACCENT, alpha=0.6, ms=5, label="good")
        axes.plot(distance[~good], values[~good], "x", color=RED, ms=7, label="rejected")
        axes.set(xlabel="source-detector distance (mm)", ylabel=label, yscale="log")
    if (~good).sum() <= _MAX_ANNOTATED_CHANNELS:
        for name, x, y in zip(
            quality.channel.values[~good], distance[~good], values[~good], strict=True
        ):
            offset = {"xytext": (-6, 0), "textcoords": "offset points"}
            variation.annotate(
                escape_mathtext(name), (x, y), ha="right", va="center", fontsize=8, **offset
            )
    if max_variation is not None:
        variation.axhline(100 * max_variation, color=AMBER, linestyle="--", label="limit")
    if np.nanmax(values) < 100 * np.nanmin(values):
        variation.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    variation.yaxis.set_major_formatter("{x:g}")
    variation.yaxis.set_minor_formatter("")
    variation.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
