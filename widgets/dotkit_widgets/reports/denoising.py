"""The report that ``dotkit denoise`` writes."""

from collections.abc import Iterator, Sequence

import xarray as xr
from markupsafe import Markup

from dotkit import multiecho
from dotkit.core.provenance import is_simulated
from dotkit_widgets import markup
from dotkit_widgets.drawing import multiecho as drawing
from dotkit_widgets.figures import multiecho as figures
from dotkit_widgets.reports.pictures import render_component_curves, render_component_map


def denoising_report(result: xr.Dataset, notes: Sequence[str] = ()) -> str:
    """Build a self-contained HTML report of a multi-echo denoising.

    Parameters
    ----------
    result
        Result of `dotkit.multiecho.denoise`.
    notes
        Warnings of that run, shown at the top.

    Returns
    -------
    str
        An HTML document with no script and no external resource.
    """
    simulated, good_echoes = is_simulated(result), result["good_echoes"]
    times = ", ".join(f"{1000 * echo_time:g}" for echo_time in result["echo_time"].values)
    description = (
        f"{result.attrs.get('prefix', '')[:-1] or 'One run'}: {result.sizes['time']} volumes"
    )
    t2star = (1000 * result["t2star"]).assign_attrs(long_name="T2*", units="ms")
    clipped = abs(result["clipped"]).assign_attrs(long_name="clipped", units="1")
    maps = {
        "T2*": t2star.where(result["clipped"] == 0),
        "S0": result["s0"],
        "Good echoes": good_echoes,
    }
    maps |= {"Fit error": result["rmse"]} | ({"T2* clipped": clipped} if clipped.any() else {})
    settings = {
        k: v for k, v in result.attrs.items() if k not in ("rules", "thresholds", "history")
    }
    blocks = [
        markup.paragraph(f"{description}, echoes at {times} ms.", "muted"),
        *(markup.paragraph(note, "note") for note in notes),
        *map(markup.paragraph, multiecho.summary(result)),
        *(_build_component_blocks(result, simulated) if "classification" in result else ()),
        markup.heading("Decay"),
        markup.image(
            figures.slices(maps, title="The decay fit", simulated=simulated).png(),
            "Maps of the decay fit",
        ),
        markup.settings(settings),
    ]
    return markup.page("Multi-echo fMRI", blocks, simulated=simulated)


def _build_component_blocks(result: xr.Dataset, simulated: bool) -> Iterator[Markup]:
    series = {"combined": result["combined"], "denoised": result["denoised"]}
    yield markup.heading("Before and after")
    yield markup.paragraph(
        drawing.describe_quality_change(*map(multiecho.quality, series.values()))
    )
    yield markup.image(figures.carpets(series, simulated=simulated).png(), "Carpet plots and DVARS")
    yield markup.heading("Components")
    yield markup.image(figures.selection(result).png(), "Kappa against rho")
    yield markup.paragraph("Open a component for its map, time course and fit.", "muted")
    rows = drawing.build_component_table(result).iterrows()
    for (index, row), curves in zip(rows, render_component_curves(result), strict=True):
        stability = f", stability {row.Stability:.2f}" if row.get("Stability", -1) >= 0 else ""
        description = (
            f"kappa {row.Kappa:.0f}, rho {row.Rho:.0f}, {row['Variance (%)']:.1f}% of the "
            f"variance{stability}. Rule: {row['Deciding rule']}."
        )
        yield Markup(
            '<details><summary>{} <b style="color: {}">{}</b>: {}</summary>{}</details>'
        ).format(
            row.Component,
            drawing.LABEL_COLOURS[row.Label],
            row.Label,
            description,
            render_component_map(result["weight"].isel(component=index)) + curves,
        )
