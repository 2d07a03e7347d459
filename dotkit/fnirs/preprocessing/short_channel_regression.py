"""Short-channel (superficial signal) regression, and regression of other nuisance signals."""

from typing import Literal, get_args

import numpy as np
import xarray as xr

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import align_labels, require_dims
from dotkit.fnirs.signals.missing_samples import (
    find_incomplete_rows,
    interpolate_missing,
    select_long_runs,
)
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times
from dotkit.geometry.probes.probe import Probe

ShortChannelMethod = Literal["mean", "nearest"]
SHORT_CHANNEL_METHODS = get_args(ShortChannelMethod)


def regress_out(data: xr.DataArray, nuisance: xr.DataArray) -> xr.DataArray:
    """Subtract the least-squares fit of nuisance signals. Each series keeps its mean.

    Parameters
    ----------
    data
        Any array with a ``time`` dimension. Samples that are NaN in the data or in the nuisance are
        left out of the fit, and are NaN in the result.
    nuisance
        Signals at the data's times. Along a dimension that the data also have, such as
        ``wavelength`` or ``channel``, each series gets its own. Several signals lie along
        ``regressor``, and may be constant or collinear.

    Returns
    -------
    xarray.DataArray
        The residuals, with the dimensions and units of ``data``.
    """
    require_dims(data, "time", name="data")
    require_dims(nuisance, "time", name="nuisance")
    if "regressor" not in nuisance.dims:
        nuisance = nuisance.expand_dims("regressor")
    shared_dims = [str(dim) for dim in nuisance.dims if dim not in ("regressor", "time")]
    if extra_dims := [dim for dim in shared_dims if dim not in data.dims]:
        raise InputError(
            f"nuisance must have only dimensions of data, got {format_list(extra_dims)}. "
            "Name the dimension that lists several signals 'regressor'."
        )
    for dim in (*shared_dims, "time"):
        nuisance = align_labels(nuisance, data, dim, names=("nuisance", "data"))
    signals = nuisance.transpose(*shared_dims, "time", "regressor").values
    result = data.astype(np.result_type(data.dtype, np.float32))
    series = result.transpose(*shared_dims, ..., "time").values
    for index in np.ndindex(signals.shape[:-2]):
        is_valid = np.isfinite(signals[index]).all(axis=1)
        rows = np.atleast_2d(series[index])
        rows[..., ~is_valid] = np.nan
        if not is_valid.any():
            continue
        valid_basis = _compute_orthonormal_basis(signals[index][is_valid])
        basis = np.zeros((len(is_valid), valid_basis.shape[1]))
        basis[is_valid] = valid_basis
        for chunk in (rows[indices] for indices in split_range(len(rows), rows[0].size)):
            if (is_finite := np.isfinite(chunk)).all():
                chunk -= (chunk @ basis) @ basis.T
                continue
            # On each series' own samples the basis is neither centred nor orthonormal.
            counts = np.maximum(is_finite.sum(axis=-1), 1)[..., None]
            means = is_finite @ basis / counts
            gram = (basis.T * is_finite[..., None, :]) @ basis
            gram -= counts[..., None] * means[..., None] * means[..., None, :]
            values = np.where(is_finite, chunk, 0)
            products = values @ basis - values.sum(axis=-1, keepdims=True) * means
            weights = np.matvec(np.linalg.pinv(gram, rtol=1e-10, hermitian=True), products)
            chunk -= weights @ basis.T - np.vecdot(weights, means)[..., None]
    return add_provenance(result, "regress_out", nuisance)


def regress_short_channels(
    data: xr.DataArray,
    short: xr.DataArray,
    *,
    method: ShortChannelMethod = "mean",
    probe: Probe | None = None,
) -> xr.DataArray:
    """Regress the short channels out of every channel, at each wavelength separately.

    Parameters
    ----------
    data
        Over ``channel``, ``time`` and any other dimensions.
    short
        Over ``channel``: True for those that measure only the scalp. They stay in the result.
    method
        The regressor: the "mean" of the short channels, or the "nearest" one.
    probe
        The optode positions, which "nearest" requires.

    Returns
    -------
    xarray.DataArray
        The residuals, with the dimensions and units of ``data``.
    """
    require_dims(data, "channel", "time", name="data")
    require_dims(short, "channel", name="short")
    is_short = align_labels(short, data, "channel", names=("short channel mask", "data"))
    if not is_short.any():
        raise InputError("short must be True for at least one channel, but is False for all.")
    scalp = data.isel(channel=is_short.values.astype(bool))
    return regress_out(data, compute_scalp_signals(fill_short_channels(scalp), data, method, probe))


def fill_short_channels(short: xr.DataArray) -> xr.DataArray:
    """Return the short channels with their missing samples estimated from each other.

    Samples stay NaN where all of the channels are missing for too long to interpolate.
    """
    if not len(find_incomplete_rows(short.values.reshape(1, -1))):
        return short
    short = short.transpose(..., "channel", "time").astype(float)
    rate = estimate_sampling_rate(require_times(short))
    for index in np.ndindex(short.shape[:-2]):
        series = short.values[index]
        series[~np.isfinite(series)] = np.nan
        # Summed mean steps are continuous where a channel enters or leaves, unlike the mean.
        steps = np.diff(series)
        step_counts = np.maximum(np.isfinite(steps).sum(axis=0), 1)
        common = np.r_[0, (np.nansum(steps, axis=0) / step_counts).cumsum()]
        is_unknown = select_long_runs(np.isnan(series).all(axis=0, keepdims=True), rate)[0]
        series[:] = common + interpolate_missing(series - common, rate)
        series[np.isnan(series).all(axis=1)] = common
        series[:, is_unknown] = np.nan
    return short


def compute_scalp_signals(
    short: xr.DataArray, data: xr.DataArray, method: str, probe: Probe | None
) -> xr.DataArray:
    """Return the short channels' mean, or for each channel the one with the nearest midpoint."""
    require_choice("method", method, SHORT_CHANNEL_METHODS)
    if method == "mean":
        return short.mean("channel", skipna=False)
    midpoints = (
        {s + d: probe.sources[s] + probe.detectors[d] for s, d in probe.pairs} if probe else {}
    )
    data_midpoints, short_midpoints = (
        np.array([midpoints.get(name, np.full(3, np.nan)) for name in array.channel.values])
        for array in (data, short)
    )
    if np.isnan(
        distances := np.linalg.norm(data_midpoints[:, None] - short_midpoints, axis=-1)
    ).any():
        raise InputError('The "nearest" short channel requires a probe with positions. Use "mean".')
    nearest = short.isel(channel=distances.argmin(axis=1)).reset_coords(drop=True)
    return nearest.assign_coords(channel=data.channel.values)


def _compute_orthonormal_basis(signals: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the centred columns."""
    centred = signals - signals.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    is_varying = norms > 1e-12 * np.linalg.norm(signals, axis=0)
    basis, singular_values, _ = np.linalg.svd(
        centred[:, is_varying] / norms[is_varying], full_matrices=False
    )
    return basis[:, singular_values > 1e-10]
