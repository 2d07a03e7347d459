"""Block averages of a recording, their image on the cortex, and the image's peaks."""

from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from dotkit import fnirs, geometry, light, spectra
from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.provenance import add_provenance
from dotkit.fnirs import Recording
from dotkit.fnirs.recording import build_dropped_table
from dotkit.geometry import Head, Probe
from dotkit.inverse.registry import MethodName, MethodOptions, get_inverse_method
from dotkit.workflow.config import AnalysisConfig, PrepareOptions

# Tikhonov's own default suits voxels under a dense array. On the cortex alone it fits the noise.
CORTEX_LAMBDA1 = 0.25
# Images have at least this many samples in one period of the filter's high cutoff.
_SAMPLES_PER_PERIOD = 20


@dataclass(frozen=True)
class Prepared:
    """The part of an analysis that does not depend on the inverse method.

    Parameters
    ----------
    recording, preprocessed
        The recording before and after preprocessing.
    evoked
        Block averages of optical density over ``trial_type, channel, wavelength, time``.
    noise
        Samples of the averages' error from `dotkit.fnirs.trial_noise`; None if no trial type was
        repeated.
    head, probe
        The head, and the probe registered to it.
    sensitivity
        In mm, over ``wavelength, channel, vertex``.
    config
        The settings of the analysis.
    """

    recording: Recording
    preprocessed: Recording
    evoked: xr.DataArray
    noise: xr.DataArray | None
    head: Head
    probe: Probe
    sensitivity: xr.DataArray
    config: AnalysisConfig = field(default_factory=AnalysisConfig)


def prepare(
    recording: Recording,
    *,
    head: Head | None = None,
    config: AnalysisConfig | None = None,
    **options: Unpack[PrepareOptions],
) -> Prepared:
    """Preprocess and average a recording, register its probe, and compute the sensitivity.

    Parameters
    ----------
    recording
        Intensity or optical density, with events and 3-D optode positions.
    head
        By default the atlas.
    config
        The settings of the analysis; by default ``AnalysisConfig()``.
    **options
        Changes to ``config``: ``window``, the epoch in s from each onset, by default (-8, 22); and
        ``band`` in Hz, ``motion`` or any other keyword argument of `dotkit.fnirs.preprocess`.

    Returns
    -------
    Prepared
        The input of `reconstruct`.

    Examples
    --------
    >>> import dotkit as dk
    >>> prepared = dk.workflow.prepare(dk.fnirs.example(), window=(-5, 20))
    >>> prepared.evoked.dims
    ('trial_type', 'channel', 'wavelength', 'time')
    """
    config = (config or AnalysisConfig()).update(**options)
    window, band = config.window, config.preprocessing.band
    with prefix_error_source(recording.name):
        require_optical_data(recording)
        if np.shape(window) != (2,) or not window[0] < 0 < window[1]:
            raise InputError(
                "window must start before the onset, for a baseline, and end after it, such as "
                f"(-8, 22), got {window!r}."
            )
        preprocessed = fnirs.run_preprocessing(recording, config.preprocessing)
        epochs = fnirs.epochs(preprocessed, window)
        used_events = recording.events[recording.events["onset"].isin(epochs["onset"].values)]
        evoked = fnirs.block_average(preprocessed, window, events=used_events)
        min_counts = np.minimum(evoked["trials"], 2)
        is_complete = (evoked["channel_trials"] >= min_counts).all("trial_type")
        if not is_complete.all():
            preprocessed = _drop_incomplete_channels(preprocessed, is_complete)
            evoked, epochs = evoked.sel(channel=is_complete), epochs.sel(channel=is_complete)
        head = head or geometry.atlas()
        probe = geometry.register(recording.probe, head)
        sensitivity = light.sensitivity(head, probe)
    if band and band[1] and evoked.sizes["time"] > 1:
        evoked, epochs = (
            fnirs.resample(array, _SAMPLES_PER_PERIOD * band[1], method="decimate")
            for array in (evoked, epochs)
        )
    noise = fnirs.trial_noise(epochs) if evoked["trials"].max() > 1 else None
    return Prepared(recording, preprocessed, evoked, noise, head, probe, sensitivity, config)


def reconstruct(
    prepared: Prepared, method: MethodName | None = None, **options: Unpack[MethodOptions]
) -> xr.Dataset:
    """Image the changes in HbO and HbR on the cortex.

    Parameters
    ----------
    prepared
        From `prepare`.
    method
        One of `METHODS`. By default that of ``prepared.config``, which is "mem" unless it was set.
    **options
        Keyword arguments of the function of that name in `dotkit.inverse`.

    Returns
    -------
    xarray.Dataset
        ``concentration`` in µM over ``trial_type, chromo, vertex, time``, with the method's own
        variables. The attribute ``config`` holds the settings; see `read_config`.

    Examples
    --------
    >>> import dotkit as dk
    >>> image = dk.workflow.reconstruct(dk.workflow.prepare(dk.fnirs.example()), "minimum_norm")
    >>> image.concentration.units
    'µM'
    """
    config, recording = prepared.config, prepared.recording
    inverse_method = get_inverse_method(method or config.method)
    configured = config.method_options if inverse_method.name == config.method else {}
    method_options: Any = {**configured, **options}
    inverse_method.validate_options(method_options)
    is_tikhonov = inverse_method.name == "tikhonov"
    defaults = {"lambda1": CORTEX_LAMBDA1} if is_tikhonov else {"noise": prepared.noise}
    with prefix_error_source(recording.name):
        image = inverse_method.solve(
            prepared.sensitivity, prepared.evoked, prepared.head.cortex, **defaults | method_options
        )
        concentration = spectra.unmix(image["absorption"])
    method_options.pop("noise", None)  # It is data, and not a setting.
    dropped = prepared.preprocessed.dropped
    return add_provenance(
        image.assign(concentration=concentration.transpose("trial_type", "chromo", ...)),
        "reconstruct",
        recording,
        source=recording.name,
        head=prepared.head.name,
        dropped_channels=dict(zip(dropped["channel"], dropped["reason"], strict=True)),
        bad_span_counts=prepared.preprocessed.bad_spans["reason"].value_counts().to_dict(),
        config=replace(config, method=inverse_method.name, method_options=method_options).to_dict(),
    )


def peaks(image: xr.Dataset) -> pd.DataFrame:
    """Find where and when HbO is highest after the onset.

    Parameters
    ----------
    image
        From `reconstruct`.

    Returns
    -------
    pandas.DataFrame
        One row for each ``trial_type``: ``time`` in s, ``vertex``, its ``x``, ``y`` and ``z`` in
        mm, and ``HbO`` and ``HbR`` there in µM.
    """
    rows = []
    after_onset = image["concentration"].sel(time=slice(0, None))
    if not after_onset.size:
        end_time = image["time"].values.max()
        raise InputError(f"image must extend past the onset, but ends at {end_time:g} s.")
    for trial_type in image["trial_type"].values:
        response = after_onset.sel(trial_type=trial_type)
        peak = response.isel(response.sel(chromo="HbO", drop=True).argmax(...))  # type: ignore[arg-type]
        location = {name: peak[name].item() for name in ("time", "vertex", "x", "y", "z")}
        rows.append({"trial_type": trial_type, **location, **peak.to_series()})
    return pd.DataFrame(rows)


def require_optical_data(recording: Recording) -> None:
    """Raise `InputError` for a recording of haemoglobin, which cannot be imaged."""
    if recording.kind == "haemoglobin":
        raise InputError(
            "recording must hold intensity or optical density, got haemoglobin, which was "
            "converted with path lengths that an image must not assume. Export the raw data."
        )


def _drop_incomplete_channels(recording: Recording, is_complete: xr.DataArray) -> Recording:
    """Reject the channels in which bad spans leave a condition without an average and its error."""
    if not is_complete.any():
        raise InputError(
            "Bad spans leave no channel with trials of every trial type. Shorten the window, or "
            "leave the rare trial types out of the events."
        )
    channels = is_complete["channel"].values[~is_complete.values]
    rejected = build_dropped_table(dict.fromkeys(channels, "too few trials outside bad spans"))
    dropped = pd.concat([recording.dropped, rejected], ignore_index=True)
    return replace(recording, data=recording.data.drop_sel(channel=channels), dropped=dropped)
