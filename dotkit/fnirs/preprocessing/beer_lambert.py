"""The modified Beer-Lambert law (MBLL): from optical density to haemoglobin."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.fnirs.quality.span_detection import screen_samples
from dotkit.fnirs.recording import Recording
from dotkit.fnirs.signals.chunked_apply import apply_to_channels
from dotkit.fnirs.signals.optical_density import optical_density
from dotkit.geometry.probes.probe import Probe
from dotkit.spectra import extinction, unmix


def convert_to_nominal_wavelengths(density: xr.DataArray, probe: Probe) -> xr.DataArray:
    """Return the optical density that each channel's haemoglobin gives at the nominal wavelengths.

    Sources differ from their nominal wavelengths by several nm, which changes the extinction of HbR
    by up to a fifth. After this, all channels unmix with one table, also in an image.
    """
    if not probe.actual_wavelengths or density.sizes.get("wavelength", 0) < 2:
        return density
    labels = {dim: density[dim].values for dim in ("channel", "wavelength")}
    measured = probe.get_actual_wavelengths().sel(labels).values
    unique, inverse = np.unique(measured, return_inverse=True)
    actual = extinction(unique).values.T[inverse]
    correction = (extinction(labels["wavelength"]).values.T - actual) @ np.linalg.pinv(actual)
    return density.copy(deep=False, data=density.values + correction @ density.values)


def haemoglobin(
    recording: Recording, *, pathlength_factor: float | Mapping[float, float] = 6.0
) -> Recording:
    """Convert to HbO and HbR in each channel, by the modified Beer-Lambert law.

    More than two wavelengths are solved by least squares.

    Parameters
    ----------
    recording
        Optical density, as `preprocess` gives, or intensity, whose missing, dark and saturated
        samples are added to ``bad_spans``. Haemoglobin is returned as it is.
    pathlength_factor
        The differential pathlength factor (DPF): one for all wavelengths, or by wavelength in nm.

    Returns
    -------
    Recording
        Concentration changes in µM over ``channel, chromo, time``.

    Examples
    --------
    >>> import dotkit as dk
    >>> dk.fnirs.haemoglobin(dk.fnirs.preprocess(dk.fnirs.example())).data.dims
    ('channel', 'chromo', 'time')
    """
    if recording.kind == "haemoglobin":
        return recording
    with prefix_error_source(recording.name):
        if recording.kind == "moments":
            raise InputError("recording must hold intensity or optical density, got moments.")
        distances, wavelengths = recording.distances, recording.data.indexes["wavelength"]
        if not (is_known := distances.values > 0).all():
            raise InputError(
                f"The length of {format_list(distances.channel.values[~is_known])} is not known. "
                "Read the file with separations=, in mm."
            )
        factors = pd.Series(pathlength_factor, index=wavelengths, dtype=float).to_numpy()
        if not (factors > 0).all():
            raise InputError(
                f"pathlength_factor must be positive for each of {format_list(wavelengths)} nm, "
                f"got {pathlength_factor!r}."
            )

        lengths = dict(zip(distances.channel.values, distances.values, strict=True))

        def convert_block(block: xr.DataArray) -> xr.DataArray:
            density = optical_density(block) if recording.kind == "intensity" else block
            path_lengths = np.outer([lengths[name] for name in block.channel.values], factors)
            absorption = density.copy(deep=False, data=density.values / path_lengths[..., None])
            return unmix(convert_to_nominal_wavelengths(absorption, recording.probe))

        data = apply_to_channels(convert_block, recording.data)
    attrs = recording.data.attrs | {"long_name": "concentration change", "units": "µM"}
    data = add_provenance(data.assign_attrs(attrs), "haemoglobin", pathlength_factor=factors)
    spans = recording.bad_spans
    if recording.kind == "intensity":
        screening = screen_samples(recording, detect_shifts=False)
        spans = screening.to_spans(recording, np.ones(len(data), bool))
    return replace(recording, data=data, kind="haemoglobin", bad_spans=spans)
