"""Brain masking and the adaptive mask (the number of good echoes in each voxel)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import xarray as xr
from scipy import ndimage

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import get_coords_along
from dotkit.multiecho.time_series import get_steady_index, sort_echoes

# A volume is incomplete if it lacks more than this fraction of the voxels.
MAX_MISSING_FRACTION = 0.01
_TISSUE_FRACTION = 0.15
_EXEMPLAR_PERCENTILE = 33


def brain_mask(volume: np.ndarray) -> np.ndarray:
    """Compute a brain mask: the largest connected bright region, with its holes filled.

    The threshold is low (15 % of the 98th percentile), so that coil bias and dropout leave no
    holes. Scalp that is widely connected to the brain stays in the mask.

    Parameters
    ----------
    volume
        Magnitude image of the first echo, with shape (x, y, z).

    Returns
    -------
    numpy.ndarray
        Boolean mask with the shape of ``volume``.
    """
    volume = np.nan_to_num(volume, posinf=0)
    if not (volume > 0).any():
        raise InputError("volume must have positive values to compute a mask, got no signal.")
    is_bright = volume > _TISSUE_FRACTION * np.percentile(volume[volume > 0], 98)
    labels, count = ndimage.label(ndimage.binary_erosion(is_bright, iterations=2, border_value=1))
    if not count:
        return is_bright
    largest = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    dilated = ndimage.binary_dilation(largest, iterations=4, mask=is_bright)
    return ndimage.binary_fill_holes(dilated) & (volume > 0)


def adaptive_mask(
    echoes: xr.DataArray, rules: Sequence[Literal["dropout", "decay"]] = ("dropout",)
) -> xr.DataArray:
    """Count the good echoes of each voxel.

    The count always ends at the first echo that is not positive in some steady volume.

    Parameters
    ----------
    echoes
        Signal with dimensions (echo, time, voxel), from `read`.
    rules
        "dropout" ends the count after the last echo that exceeds a third of the signal of the
        33rd-percentile voxel. "decay" ends it where the mean signal first fails to decrease.

    Returns
    -------
    xarray.DataArray
        Counts with dimension ``voxel``. The attributes ``lost_to_invalid`` and ``lost_to_dropout``
        give the number of voxels without a good echo.
    """
    for rule in rules:
        require_choice("rules", rule, ("dropout", "decay"))
    echoes = sort_echoes(echoes)
    means = np.nan_to_num(compute_echo_means(echoes), posinf=0, neginf=0)
    steady = get_steady_index(echoes)
    valid = np.array([echo[steady].min(axis=0) > 0 for echo in echoes.values]) & (means > 0)
    count = np.cumprod(valid, axis=0).sum(axis=0)
    if not count.any():
        _warn_invalid_samples(echoes, valid, means)
        raise InputError(
            "No voxel is positive in every volume of the first echo. Magnitude data are needed, "
            "with their mean; exclude any empty volume."
        )
    invalid_count = int((count == 0).sum())
    if "dropout" in rules:
        level = np.percentile(means[0, means[0] != 0], _EXEMPLAR_PERCENTILE, method="higher")
        ties = means[:, means[0] == level]
        is_above_threshold = np.abs(means) > ties[:, [ties.sum(axis=0).argmax()]] / 3
        count = np.minimum(
            count, (is_above_threshold * np.arange(1, len(means) + 1)[:, None]).max(axis=0)
        )
    if "decay" in rules:
        count = np.minimum(count, 1 + np.cumprod(np.diff(means, axis=0) < 0, axis=0).sum(axis=0))
    _warn_invalid_samples(echoes, valid, means)
    attrs = {"long_name": "good echoes", "units": "1"}
    result = xr.DataArray(
        count.astype(np.int16), get_coords_along(echoes, "voxel"), "voxel", None, attrs
    )
    loss_counts = {
        "lost_to_invalid": invalid_count,
        "lost_to_dropout": int((count == 0).sum()) - invalid_count,
    }
    return add_provenance(
        result, "adaptive_mask", echoes, mask_rules=" ".join(rules), **loss_counts
    )


def compute_echo_means(echoes: xr.DataArray) -> np.ndarray:
    """Compute the mean over the steady volumes, with shape (echo, voxel)."""
    steady, means = get_steady_index(echoes), np.zeros(echoes.shape[::2])
    # Sums of short integers are exact in 32 bits, which is quicker.
    sum_dtype = np.int32 if echoes.dtype.kind in "iu" and echoes.dtype.itemsize <= 2 else float
    for mean, echo in zip(means, echoes.values, strict=True):
        samples = echo[steady]
        for chunk in split_range(len(samples), 16):
            mean += samples[chunk].sum(axis=0, dtype=sum_dtype)
        mean /= len(samples)
    return means


def _warn_invalid_samples(echoes: xr.DataArray, valid: np.ndarray, means: np.ndarray) -> None:
    """Warn of non-finite samples, and of single volumes that invalidate many voxels."""
    volumes = np.arange(echoes.shape[1])[get_steady_index(echoes)]
    for index, echo in enumerate(echoes.values):
        samples = echo[np.ix_(volumes, np.flatnonzero(~valid[index]))]
        effect = "are dropped" if index == 0 else "keep only their earlier echoes"
        if bad_count := int((~np.isfinite(samples)).any(axis=0).sum()):
            emit_warning(
                f"Echo {index + 1} is NaN or infinite in {bad_count} voxels, which {effect}."
            )
        # Voxels at the noise floor, or outside the field of view, reach zero in any volume.
        is_zero = (samples <= 0) & (means[index, ~valid[index]] > 0.5 * np.median(means[index]))
        is_incomplete = is_zero.sum(axis=1) > MAX_MISSING_FRACTION * len(valid[index])
        if is_incomplete.any():
            emit_warning(
                f"In echo {index + 1}, volume {format_list(volumes[is_incomplete])} (counted from "
                f"0) is zero or negative in {is_zero[is_incomplete].any(axis=0).sum()} voxels, "
                f"which {effect}. To keep them, leave the volume out with exclude=."
            )
