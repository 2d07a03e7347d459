"""The HTML report that ``dotkit reconstruct`` writes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from markupsafe import Markup

from dotkit import workflow
from dotkit.inverse.registry import INVERSE_METHODS
from dotkit_widgets import figures, html_summaries, markup
from dotkit_widgets.drawing.surface_views import choose_view_direction
from dotkit_widgets.style import CHROMO

_THRESHOLD = 0.2


def reconstruction_report(prepared: workflow.Prepared, image: xr.Dataset) -> str:
    """Build a self-contained HTML report of one reconstruction.

    Parameters
    ----------
    prepared
        Result of `dotkit.workflow.prepare`.
    image
        Result of `dotkit.workflow.reconstruct` for ``prepared``.

    Returns
    -------
    str
        An HTML document with no script and no external resource. It shows each trial type's peak,
        the rejected channels, the registration and the settings.
    """
    recording = prepared.recording
    method = INVERSE_METHODS[image.attrs["method"]].label
    description = f"Recording: {recording.name}. Method: {method}. Head: {prepared.head.name}."
    registration = figures.registration(
        prepared.head, prepared.probe, simulated=recording.simulated
    )
    attrs = {name: value for name, value in image.attrs.items() if name != "history"}
    blocks = [
        markup.paragraph(description, "muted"),
        *_build_response_blocks(prepared, image),
        markup.heading("Channels"),
        html_summaries.summarise_channels(prepared),
        markup.heading("Registration"),
        markup.image(registration.png(), "The probe on the head"),
        html_summaries.summarise_registration(prepared.probe),
        markup.settings(_flatten_settings(attrs.pop("config", {})) | attrs),
    ]
    return markup.page("Haemoglobin on the cortex", blocks, simulated=recording.simulated)


def _build_response_blocks(prepared: workflow.Prepared, image: xr.Dataset) -> Iterator[Markup]:
    cortex, simulated = prepared.head.cortex, prepared.recording.simulated
    for peak in workflow.peaks(image).reset_index().itertuples():
        response = image["concentration"].sel(trial_type=peak.trial_type)
        evoked = prepared.evoked.sel(trial_type=peak.trial_type)
        position = cortex.vertices[peak.vertex]
        yield markup.heading(f"Trial type “{peak.trial_type}”")
        yield markup.paragraph(
            f"The average of {evoked['trials'].item()} trials peaks {peak.time:.1f} s after onset "
            f"at {html_summaries.format_position(position)}: HbO {peak.HbO:+.3g} µM, "
            f"HbR {peak.HbR:+.3g} µM. Values under {_THRESHOLD:.0%} of each scale are grey."
        )
        maps = {
            f"{chromo} at {peak.time:.1f} s": response.sel(chromo=chromo, time=peak.time)
            for chromo in CHROMO
        }
        # Rounding lets trial types with nearby peaks share one rasterisation.
        side = np.round(3 * choose_view_direction(cortex, position)) - (0, 0.03, 0)
        at_peak = {"At the peak vertex": response.sel(vertex=peak.vertex)}
        for description, figure in {
            "HbO and HbR on the cortex": figures.cortex_maps(
                cortex,
                maps,
                threshold=_THRESHOLD,
                side=side,
                title="Peak response",
                simulated=simulated,
            ),
            "Time course at the peak vertex": figures.time_courses(
                at_peak, title="Time course", simulated=simulated
            ),
            "Block average of each channel": figures.block_averages(evoked, simulated=simulated),
        }.items():
            yield markup.image(figure.png(), description)


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted names, such as ``preprocessing.band``."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        is_nested = isinstance(value, Mapping)
        flat |= (
            _flatten_settings(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
        )
    return flat
