"""The error of a block average, estimated from the variability between trials."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import require_dims, set_metadata


def trial_noise(epochs: xr.DataArray) -> xr.DataArray:
    """Return samples of the error in each trial type's average, for an inverse method's ``noise``.

    Each sample is an epoch's deviation from the mean of its trial type, scaled to the standard
    error of that type's average. The deviations of all types are pooled, which gives many more
    samples than a baseline.

    Parameters
    ----------
    epochs
        From `epochs`. An epoch does not count in a channel where it is NaN.

    Returns
    -------
    xarray.DataArray
        Over ``trial_type, epoch, ..., time``, in the units of ``epochs``.
    """
    require_dims(epochs, "epoch", "time", name="epochs")
    epochs = epochs.transpose("epoch", ...)
    names, type_indices, counts = np.unique(
        epochs["trial_type"], return_inverse=True, return_counts=True
    )
    if counts.max() < 2:
        raise InputError("epochs must include a repeated trial type, but each occurs once.")
    is_repeated = counts[type_indices] > 1
    pooled, type_indices = (
        epochs.drop_vars("trial_type").isel(epoch=np.flatnonzero(is_repeated)),
        type_indices[is_repeated],
    )
    deviations = pooled.values  # Integer indexing has made a copy.
    is_valid = np.isfinite(deviations).all(axis=pooled.get_axis_num("time"), keepdims=True)
    valid_counts = np.zeros((len(names), *is_valid.shape[1:]))
    np.add.at(valid_counts, type_indices, is_valid)
    deviations[np.broadcast_to(~is_valid, deviations.shape)] = 0
    for type_index in np.flatnonzero(counts > 1):
        indices, count = (
            np.flatnonzero(type_indices == type_index),
            np.maximum(valid_counts[type_index], 1),
        )
        mean = sum(deviations[epoch] for epoch in indices) / count
        scale = np.sqrt(1 - 1 / np.maximum(count, 2))
        for epoch in indices:
            deviations[epoch] = (deviations[epoch] - mean) * is_valid[epoch] / scale
    # Missing epochs count as zeros, so the others are scaled up to keep each series' variance.
    informative_count = np.maximum((valid_counts * (valid_counts > 1)).sum(axis=0), 1)
    error_scale = xr.DataArray(
        np.sqrt(len(type_indices) / informative_count / np.maximum(valid_counts, 1)),
        {"trial_type": names},
        ("trial_type", *pooled.dims[1:]),
    )
    noise = (error_scale.squeeze("time") * pooled.copy(deep=False, data=deviations)).transpose(
        "trial_type", *pooled.dims
    )
    units = epochs.attrs.get("units", "1")
    noise = set_metadata(noise, "error of the block average", units=units)
    return add_provenance(noise, "trial_noise", epochs)
