"""The general linear model (GLM) of a recording, on channels or on the cortex."""

import warnings
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import DataWarning, InputError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.fnirs.bad_spans import mask_samples
from dotkit.fnirs.masking import drop_excluded_channels
from dotkit.fnirs.preprocessing.config import SHORT_DISTANCE_MM
from dotkit.fnirs.preprocessing.pipeline import NO_SHORT_CHANNEL_MESSAGE
from dotkit.fnirs.preprocessing.short_channel_regression import (
    SHORT_CHANNEL_METHODS,
    ShortChannelMethod,
    compute_scalp_signals,
    fill_short_channels,
)
from dotkit.fnirs.recording import Recording, build_event_table
from dotkit.fnirs.signals.chunked_apply import iterate_channel_blocks
from dotkit.fnirs.signals.filtering import get_filter_band
from dotkit.fnirs.signals.time_axis import require_times
from dotkit.fnirs.statistics.design_matrix import assign_durations, design_matrix
from dotkit.fnirs.statistics.duration_estimation import estimate_durations
from dotkit.fnirs.statistics.glm_fit import (
    broadcast_nuisance,
    choose_bin_width,
    fit_design,
    fit_glm,
    require_unfiltered,
)
from dotkit.fnirs.statistics.options import DesignOptions
from dotkit.response import CANONICAL

_MAX_SEARCH_SERIES = 512


def glm(
    recording: Recording | xr.DataArray,
    *,
    events: pd.DataFrame | None = None,
    short_channels: ShortChannelMethod | None = "mean",
    short_distance: float = SHORT_DISTANCE_MM,
    aux: Sequence[str] = (),
    order: int | None = None,
    robust: bool = True,
    **design: Unpack[DesignOptions],
) -> xr.Dataset:
    """Fit a general linear model to every series, with prewhitening and robust weights (AR-IRLS).

    Bad spans and ``excluded`` channels are left out. If events have no duration and ``duration``
    gives none, one is estimated for each trial type and stored as ``estimated_durations``. The
    p values then allow for that search.

    Parameters
    ----------
    recording
        Unfiltered haemoglobin or optical density, as ``preprocess(recording, band=None,
        short_distance=None)`` leaves it; or, with ``events``, any array with ``time``, such as
        an image on the cortex.
    events
        In place of the recording's own.
    short_channels, short_distance
        Channels under ``short_distance`` mm become a regressor, as their "mean" or as the
        "nearest" one, and are not fitted. None fits them like any other.
    aux
        The names of the recording's auxiliary traces to use as regressors.
    order, robust
        As for `fit_glm`.
    **design
        For `design_matrix`, such as ``basis``, ``duration`` and ``drift``.

    Returns
    -------
    xarray.Dataset
        As from `fit_glm`.

    References
    ----------
    Barker et al. (2013).

    Examples
    --------
    >>> import dotkit as dk
    >>> unfiltered = dk.fnirs.preprocess(dk.fnirs.example(), band=None, short_distance=None)
    >>> fit = dk.fnirs.glm(dk.fnirs.haemoglobin(unfiltered))
    >>> dk.fnirs.contrast(fit, "tapping").t.dims
    ('channel', 'chromo')
    """
    if not isinstance(recording, Recording):
        if events is None or aux:
            raise InputError("An array needs events=, and takes aux only through design_matrix.")
        require_times(recording)
        matrix = _build_design(recording, None, events, dict(design))
        return fit_glm(recording, matrix, order=order, robust=robust)
    with prefix_error_source(recording.name):
        if recording.kind in ("intensity", "moments"):
            raise InputError(
                f"recording must be preprocessed, but holds {recording.kind}. Pass "
                "haemoglobin(preprocess(recording, band=None, short_distance=None))."
            )
        require_choice("short_channels", short_channels, (*SHORT_CHANNEL_METHODS, None))
        aux = [aux] if isinstance(aux, str) else aux
        for name in aux:
            require_choice("Each auxiliary trace in aux", name, recording.aux)
        options = {**design, "aux": {name: recording.aux[name] for name in aux}}
        had_short = short_channels is not None and (recording.distances < short_distance).any()
        recording = drop_excluded_channels(recording)
        data, bad_mask = recording.data, recording.bad_mask
        is_short = (recording.distances.values < short_distance) & (short_channels is not None)
        if is_short.all():
            raise InputError("Every channel is short. Check the unit, or pass short_channels=None.")

        def mask_block(block: xr.DataArray) -> xr.DataArray:
            return mask_samples(block, bad_mask.sel(channel=block["channel"].values).values)

        scalp = mask_block(data.isel(channel=is_short))
        scalp = scalp.isel(channel=np.isfinite(scalp.values).any(axis=2).all(axis=1))
        if scalp.size:
            scalp = fill_short_channels(scalp)
        elif had_short:
            emit_warning(NO_SHORT_CHANNEL_MESSAGE)

        def get_nuisance(block: xr.DataArray) -> xr.DataArray | None:
            if short_channels is None or not scalp.size:
                return None
            return compute_scalp_signals(scalp, block, short_channels, recording.probe)

        step = -(-data.sizes["channel"] * data.shape[1] // _MAX_SEARCH_SERIES)
        sample = mask_block(data.isel(channel=np.flatnonzero(~is_short)[::step]))
        events = recording.events if events is None else events
        matrix = _build_design(sample, get_nuisance(sample), events, options)
        bin_width = choose_bin_width(sample, matrix, order)
        fits = [
            fit_design(block, matrix, get_nuisance(block), order, robust, bin_width)
            for block in map(mask_block, iterate_channel_blocks(data, ~is_short))
        ]
    return add_provenance(
        xr.concat(fits, "channel", join="exact"),
        "glm",
        recording,
        source=recording.name,
        short_channels=scalp.channel.values,
        scalp=short_channels,
        aux=aux,
    )


def _build_design(
    data: xr.DataArray, nuisance: xr.DataArray | None, events: pd.DataFrame, options: dict[str, Any]
) -> xr.DataArray:
    """Return `design_matrix`, with durations estimated from the data where there are none."""
    time, duration = require_times(data), options.get("duration")
    events, is_unknown = assign_durations(build_event_table(events), duration)
    is_default = events["duration"] == events.get("default_duration", np.nan)
    is_unknown |= is_default
    if not is_unknown.any() or options.get("basis") == "fir":
        return design_matrix(time, events, **options)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        impulses = design_matrix(time, events, **{**options, "duration": 0})
    require_unfiltered(get_filter_band(data), "filter history")
    # An impulse that the user specified has the area of a one-second block.
    events["duration"] = events["duration"].mask(~is_unknown & (events["duration"] == 0), 1.0)
    step = -(-data.size // len(time) // _MAX_SEARCH_SERIES)
    series, scalp = (
        None
        if operand is None
        else operand.transpose(..., "time").values.reshape(-1, len(time))[::step]
        for operand in (data, None if nuisance is None else broadcast_nuisance(nuisance, data))
    )
    assert series is not None
    drift, hrf = impulses.values.T[~impulses["task"].values], options.get("hrf", CANONICAL)
    modelled = events[events["trial_type"].isin(impulses["regressor"].values)]
    modelled = modelled.assign(duration=modelled["duration"].mask(is_default, 0.0))
    estimates = estimate_durations(series, time, modelled, drift, scalp, hrf)
    durations = {name: estimate.duration for name, estimate in estimates.items()}
    if durations:
        summary = format_list(f"{name}: {seconds:g} s" for name, seconds in durations.items())
        exception = " but their writer's default" if is_default.any() else ""
        emit_warning(
            f"The events have no duration{exception}, so it was estimated from the data "
            f"({summary}). Pass duration if it is known, which makes the tests more sensitive."
        )
    estimated = events["trial_type"].map(durations).astype(float).fillna(1.0)
    events["duration"] = events["duration"].mask(is_unknown, estimated)
    design = design_matrix(time, events, **options)
    lengths = {name: estimate.search_length for name, estimate in estimates.items()}
    search_lengths = [
        lengths.get(name, lengths.get(name.removesuffix(" derivative"), 0.0))
        for name in design["regressor"].values.tolist()
    ]
    design = design.assign_coords(search_length=("regressor", search_lengths))
    return design.assign_attrs(estimated_durations=durations or None)
