"""The GLM of one raw recording, in channels or on the cortex."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from dotkit import fnirs, geometry, inverse, light, spectra
from dotkit.core.exceptions import prefix_error_source
from dotkit.core.provenance import add_provenance
from dotkit.fnirs import Recording
from dotkit.fnirs.motion.correction import MotionMethod
from dotkit.fnirs.signals.filtering import get_filter_band, set_filter_band
from dotkit.fnirs.statistics.options import ModelOptions
from dotkit.geometry import Head
from dotkit.workflow.config import AnalysisConfig
from dotkit.workflow.imaging import CORTEX_LAMBDA1, require_optical_data

_CORTICAL_RATE_HZ = 1.0


def channel_glm(
    recording: Recording, *, config: AnalysisConfig | None = None, **model: Unpack[ModelOptions]
) -> xr.Dataset:
    """Fit the GLM to HbO and HbR in each channel of a raw recording.

    The recording is preprocessed without the filter, and the short channels become a regressor.

    Parameters
    ----------
    recording
        Intensity, optical density or haemoglobin, with events.
    config
        The settings of the analysis; by default ``AnalysisConfig()``.
    **model
        Changes to ``config.glm``: keyword arguments of `dotkit.fnirs.glm`.

    Returns
    -------
    xarray.Dataset
        As from `dotkit.fnirs.glm`, in µM over ``regressor, channel, chromo``.
    """
    config = config or AnalysisConfig()
    config = replace(config, glm=config.glm | model)
    steps = config.preprocessing
    unfiltered = replace(steps, band=None, short_distance=None, rate=None)
    fit = fnirs.glm(
        fnirs.haemoglobin(fnirs.run_preprocessing(recording, unfiltered)),
        short_channels=None if steps.short_distance is None else steps.short_channels,
        short_distance=steps.short_distance or 0,
        **config.glm,
    )
    return add_provenance(fit, "channel_glm", config=config.to_dict())


def cortical_glm(
    recording: Recording,
    *,
    head: Head | None = None,
    config: AnalysisConfig | None = None,
    motion: MotionMethod | None = None,
    rate: float | None = None,
    events: pd.DataFrame | None = None,
    **model: Unpack[ModelOptions],
) -> xr.Dataset:
    """Fit the GLM at every vertex of a Tikhonov image of the whole recording.

    Parameters
    ----------
    recording
        Intensity or optical density, with events and 3-D optode positions.
    head
        By default the atlas.
    config
        The settings of the analysis; by default ``AnalysisConfig()``. Its filter is not applied.
    motion
        Motion correction in place of that of ``config``: "tddr", "spline" or "wavelet".
    rate
        Samples are first averaged in bins, to about this rate in Hz. By default that of ``config``,
        or else 1 Hz.
    events
        In place of the recording's own.
    **model
        Changes to ``config.glm``: keyword arguments of `dotkit.fnirs.glm`.

    Returns
    -------
    xarray.Dataset
        As from `dotkit.fnirs.glm`, in µM over ``regressor, chromo, vertex``.
    """
    config = config or AnalysisConfig()
    steps = replace(
        config.preprocessing,
        motion=motion or config.preprocessing.motion,
        band=None,
        rate=(config.preprocessing.rate or _CORTICAL_RATE_HZ) if rate is None else rate,
        resampling="average",
    )
    config = replace(config, preprocessing=steps, glm=config.glm | model)
    with prefix_error_source(recording.name):
        require_optical_data(recording)
        data = fnirs.run_preprocessing(recording, steps).data
        is_complete = data.notnull().all(("channel", "wavelength"))
        head = head or geometry.atlas()
        sensitivity = light.sensitivity(head, geometry.register(recording.probe, head))
        # The operator is linear and independent of the events, so it cannot favour them.
        options: dict[str, Any] = {"lambda1": CORTEX_LAMBDA1, "baseline": (-np.inf, np.inf)}
        image = inverse.tikhonov(sensitivity, data.fillna(0), head.cortex, **options)
        concentration = set_filter_band(spectra.unmix(image["absorption"]), get_filter_band(data))
        concentration[{"time": ~is_complete.values}] = np.nan
        events = recording.events if events is None else events
        fit = fnirs.glm(concentration, events=events, **config.glm)
    return add_provenance(
        fit,
        "cortical_glm",
        recording,
        source=recording.name,
        head=head.name,
        config=config.to_dict(),
    )
