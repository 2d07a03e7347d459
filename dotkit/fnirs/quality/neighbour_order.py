"""The nearest-neighbour order of channels in a high-density array."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import require_dims, set_metadata

_MAX_GRID_OFFSET = 64


def neighbour_order(distances: xr.DataArray, spacing: float | None = None) -> xr.DataArray:
    """Classify channels as first, second or further nearest neighbours of an interlocked grid.

    Those lie 1, √5, 3, √13, ... grid spacings apart; each channel takes the nearest order.

    Parameters
    ----------
    distances
        Source-detector distances in mm over ``channel``, such as ``recording.distances``.
    spacing
        Distance between first neighbours, in mm. By default, the median over sources of the
        shortest channel.

    Returns
    -------
    xarray.DataArray
        The order, from 1, over ``channel``.
    """
    require_dims(distances, "channel", name="distances")
    if not (np.isfinite(distances) & (distances > 0)).all():
        raise InputError("distances must be positive and finite. Give the optodes' positions.")
    if spacing is None:
        if "source" not in distances.coords:
            raise InputError("spacing is required, because distances has no source coordinate.")
        spacing = float(distances.to_series().groupby(distances["source"].values).min().median())
    require_positive("spacing", spacing)
    steps = np.arange(_MAX_GRID_OFFSET)
    radii = spacing * np.unique(np.hypot(steps[::2, None], steps[1::2]).round(9))
    orders = 1 + np.searchsorted((radii[1:] + radii[:-1]) / 2, distances.values)
    result = distances.copy(data=orders).rename("neighbour_order")
    return add_provenance(
        set_metadata(result, "neighbour order", units="1"), "neighbour_order", spacing=spacing
    )
