"""HTML summaries of a recording and its analysis, shared by the report and the dashboard."""

import numpy as np
import pandas as pd
import xarray as xr
from markupsafe import Markup

from dotkit.fnirs.bad_spans import build_span_mask
from dotkit.fnirs.recording import Recording
from dotkit.geometry.probes.probe import Probe
from dotkit.workflow import Prepared
from dotkit_widgets import markup

_MAX_SATURATED_FRACTION = 0.01


def summarise_channels(prepared: Prepared) -> Markup:
    """Return the number of imaged channels, and the reason for excluding each other one."""
    recording, dropped = prepared.recording, prepared.preprocessed.dropped
    imaged_count = prepared.evoked.sizes["channel"]
    short_count = recording.data.sizes["channel"] - imaged_count - len(dropped)
    sentence = markup.paragraph(
        f"{_describe_recording(recording)} "
        f"Imaged: {imaged_count}. Short, to measure the scalp: {short_count}. Left out: "
        f"{len(dropped)}."
    )
    return markup.join([sentence, _tabulate_reasons(dropped), _summarise_bad_spans(prepared)])


def _summarise_bad_spans(prepared: Prepared) -> Markup:
    """Return a table of the bad spans by reason, and the number of trials that they cost."""
    recording, evoked = prepared.preprocessed, prepared.evoked
    channel_names, time = (recording.data[dim].values for dim in ("channel", "time"))
    rows = []
    for reason, spans in recording.bad_spans.groupby("reason"):
        mask = build_span_mask(spans, channel_names, time)
        if channel_count := mask.any(axis=1).sum():
            span_count = spans["channel"].isin(["", *channel_names]).sum()
            seconds = mask.sum() / channel_count / recording.rate
            rows.append((reason, span_count, channel_count, f"{seconds:.1f}"))
    trial_count = int(evoked["trials"].sum())
    text = f"Trials averaged: {trial_count} of {len(recording.events)}."
    if (trial_counts := evoked["channel_trials"].sum("trial_type")).min() < trial_count:
        text += (
            f" Channels with fewer, because of bad spans: {int((trial_counts < trial_count).sum())}"
            f" (down to {int(trial_counts.min())})."
        )
    if not rows:
        return markup.paragraph(f"{text} Bad spans: none.")
    columns = ["Bad spans, left out", "Spans", "Channels", "Time a channel (s)"]
    return markup.join([markup.paragraph(text), markup.table(pd.DataFrame(rows, columns=columns))])


def summarise_quality(recording: Recording, quality_metrics: xr.Dataset) -> Markup:
    """Summarise a recording and its result of `dotkit.fnirs.signal_quality`."""
    good = quality_metrics.isel(channel=quality_metrics["good"].values)
    text = f"{_describe_recording(recording)} Events: {len(recording.events)}."
    text += f" Good: {good.sizes['channel']}."
    if good["snr"].notnull().any():
        text += f" Their median SNR is {good['snr'].median():.0f} dB."
    if saturated_count := int((quality_metrics["saturation"] > _MAX_SATURATED_FRACTION).sum()):
        text += f" Saturated for over {_MAX_SATURATED_FRACTION:.0%} of the time: {saturated_count}."
    if incomplete_count := int((good["bad_fraction"] > 0).sum()):
        text += f" Good channels with bad spans, which are left out: {incomplete_count}."
    return markup.paragraph(text)


def tabulate_rejected_channels(quality_metrics: xr.Dataset) -> Markup:
    """Return a table of the rejected channels by reason."""
    table = pd.DataFrame({name: quality_metrics[name].values for name in ("channel", "reason")})
    return _tabulate_reasons(table[~quality_metrics["good"].values])


def _describe_recording(recording: Recording) -> str:
    wavelengths = ", ".join(f"{nm:g}" for nm in recording.probe.wavelengths)
    return (
        f"{recording.data.sizes['channel']} channels at {wavelengths} nm, recorded for "
        f"{recording.data.sizes['time'] / recording.rate:.0f} s at {recording.rate:.3g} Hz."
    )


def _tabulate_reasons(dropped: pd.DataFrame) -> Markup:
    if dropped.empty:
        return Markup()
    by_reason = dropped.groupby("reason", sort=False)["channel"].agg(", ".join)
    reasons = pd.DataFrame({"Left out": by_reason.to_numpy(), "Why": by_reason.index})
    return markup.table(reasons)


def summarise_registration(probe: Probe) -> Markup:
    """Return a table of the median and maximum registration residuals in mm."""
    assert probe.registration is not None
    names = {
        "landmark_residual": "Landmark residual after the fit",
        "scalp_distance": "Optode-scalp distance before projection",
        "distance_change": "Change in source-detector distance",
    }
    residuals = {label: np.abs(probe.registration[name].values) for name, label in names.items()}
    rows = [
        (label, f"{np.median(mm):.1f}", f"{mm.max():.1f}")
        for label, mm in residuals.items()
        if mm.size
    ]
    table = markup.table(pd.DataFrame(rows, columns=["", "Median (mm)", "Largest (mm)"]))
    return markup.join([table, markup.paragraph(probe.orientation)]) if probe.orientation else table


def format_position(xyz: np.ndarray) -> str:
    """Format a point as "(−38, −22, 58) mm"."""
    return f"({', '.join(str(round(mm)) for mm in xyz)}) mm".replace("-", "−")
