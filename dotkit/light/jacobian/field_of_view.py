"""The field of view of a sensitivity."""

import xarray as xr

from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_fraction
from dotkit.core.xarray_utils import require_dims, set_metadata


def field_of_view(sensitivity: xr.DataArray, threshold: float = 0.01) -> xr.DataArray:
    """Select the vertices or voxels to which the probe is sensitive.

    Parameters
    ----------
    sensitivity
        Sensitivity matrix with dimension ``channel``.
    threshold
        Fraction of its peak that the sum over channels must exceed. It must do so at every
        wavelength, because haemoglobin estimates need all of them.

    Returns
    -------
    xarray.DataArray
        Boolean mask with dimension ``vertex`` or ``voxel``.
    """
    require_dims(sensitivity, "channel", name="The sensitivity")
    require_fraction("threshold", threshold)
    summed = sensitivity.sum("channel")
    visible_mask = summed > threshold * summed.max(
        [dim for dim in summed.dims if dim != "wavelength"]
    )
    visible_mask = (
        visible_mask.all("wavelength") if "wavelength" in visible_mask.dims else visible_mask
    )
    result = set_metadata(visible_mask.rename("field_of_view"), "in the field of view", units="1")
    return add_provenance(result, "field_of_view", sensitivity, threshold=threshold)
