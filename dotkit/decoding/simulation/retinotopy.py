"""A simulated retinotopic map of V1, V2 and V3."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import dijkstra

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import build_variable
from dotkit.decoding.simulation.stimuli import FIELD_DEGREES, aperture
from dotkit.geometry.mesh.closest_point import normalise_vectors
from dotkit.geometry.mesh.surface import Surface

# In the right hemisphere, which the left mirrors: the pole, and the floor of the calcarine sulcus.
_FOVEA_MM, _CALCARINE_MM = np.array([18.0, -101.0, -5.0]), np.array([14.0, -81.0, 5.0])
_CALCARINE_RADIUS_MM = 6.0
# Distance along the cortex is this times ln(1 + eccentricity / 0.75°).
_MAGNIFICATION_MM, _FOVEAL_DEGREES, _MAX_ECCENTRICITY_DEGREES = 15.0, 0.75, 16.0
# Each border's bearing from the calcarine, seen from the fovea, and its angle off the horizontal.
_BORDER_BEARINGS, _BORDER_ANGLES = (0.0, 30.0, 65.0, 95.0), (0.0, 90.0, 0.0, 90.0)
_FIELD_DEGREES_AT_FOVEA, _FIELD_GROWTH, _FIELD_BY_AREA = 0.3, 0.1, np.array([1.0, 1.4, 2.0])
_PIXEL_DEGREES = 0.2


def retinotopy(
    cortex: Surface,
    *,
    shift: ArrayLike = 0.0,
    turn: ArrayLike = 0.0,
    scale: float = 1.0,
) -> xr.Dataset:
    """Simulate a population receptive field for each vertex of V1, V2 and V3.

    The three areas fan out from the fovea at each occipital pole. Each hemisphere sees the other
    side, and the cortex above the calcarine sulcus sees the lower field.

    Parameters
    ----------
    cortex
        The atlas's cortex.
    shift
        Moves the fovea, in mm: x, y and z, or a row of them for each hemisphere, left first.
    turn
        Turns the fan upwards, in degrees: one for both hemispheres, or one for each.
    scale
        The factor on the map's size.

    Returns
    -------
    xarray.Dataset
        Over ``vertex``: ``eccentricity``, ``angle`` (anticlockwise from the right) and the field's
        SD ``size``, all in degrees, and ``area``, 1 to 3.
    """
    require_positive("scale", scale)
    if cortex.inflated is None or cortex.sulcal_depth is None:
        raise InputError("The cortex has no inflated shape. Use dotkit.geometry.atlas().cortex.")
    shifts, turns = np.broadcast_to(shift, (2, 3)), np.broadcast_to(turn, 2)
    max_distance = scale * _MAGNIFICATION_MM * np.log1p(_MAX_ECCENTRICITY_DEGREES / _FOVEAL_DEGREES)
    parts = []
    for side, fovea_shift, rotation in zip((-1, 1), shifts, turns, strict=True):
        hemisphere = np.flatnonzero(
            side * (cortex.inflated[:, 0] - cortex.inflated[:, 0].mean()) > 0
        )
        from_fovea, from_calcarine = (
            np.linalg.norm(cortex.vertices[hemisphere] - point * [side, 1, 1] - offset, axis=1)
            for point, offset in ((_FOVEA_MM, fovea_shift), (_CALCARINE_MM, 0))
        )
        fovea, floor = (
            hemisphere[from_fovea.argmin()],
            hemisphere[from_calcarine < _CALCARINE_RADIUS_MM],
        )
        calcarine = floor[cortex.sulcal_depth[floor].argmax()]
        distances = dijkstra(cortex.edge_lengths, indices=fovea, limit=max_distance)
        nearby = np.flatnonzero(np.isfinite(distances))
        # Inflated, the occipital lobe is a cone: bearings are taken round its axis.
        offsets = cortex.inflated - cortex.inflated[fovea]
        axis = normalise_vectors(offsets[nearby].mean(axis=0))
        up = normalise_vectors(side * np.cross(offsets[calcarine], axis))
        up *= np.sign(up[2])
        ahead = normalise_vectors(offsets[calcarine] - (offsets[calcarine] @ axis) * axis)
        bearing = np.degrees(np.arctan2(offsets[nearby] @ up, offsets[nearby] @ ahead)) - rotation
        elevation = -np.sign(bearing) * np.interp(abs(bearing), _BORDER_BEARINGS, _BORDER_ANGLES)
        angle = (elevation if side < 0 else 180 - elevation) % 360
        eccentricity = _FOVEAL_DEGREES * np.expm1(distances[nearby] / (scale * _MAGNIFICATION_MM))
        area = np.searchsorted(_BORDER_BEARINGS[1:], abs(bearing)) + 1
        parts.append(np.stack([nearby, eccentricity, angle, area])[:, area <= 3])
    vertex, eccentricity, angle, area = np.concatenate(parts, axis=1)
    area = area.astype(int)
    size = (_FIELD_DEGREES_AT_FOVEA + _FIELD_GROWTH * eccentricity) * _FIELD_BY_AREA[area - 1]
    variables = {
        "eccentricity": build_variable("vertex", eccentricity, "eccentricity", "°"),
        "angle": build_variable("vertex", angle, "polar angle", "°"),
        "size": build_variable("vertex", size, "receptive field's SD", "°"),
        "area": build_variable("vertex", area, "visual area"),
    }
    return add_provenance(
        xr.Dataset(variables, {"vertex": vertex.astype(int)}), "retinotopy", simulated=True
    )


def compute_field_coverage(
    fields: xr.Dataset, task: str, conditions: Sequence[str]
) -> xr.DataArray:
    """Return the fraction of each receptive field that each condition's stimulus covers."""
    steps = np.arange(-FIELD_DEGREES, FIELD_DEGREES + _PIXEL_DEGREES / 2, _PIXEL_DEGREES)
    size = fields["size"].values[:, None]
    centres = fields["eccentricity"].values * np.exp(1j * np.radians(fields["angle"].values))
    across, up = (
        np.exp(-0.5 * ((steps - centre[:, None]) / size) ** 2) * _PIXEL_DEGREES / size
        for centre in (centres.real, centres.imag)
    )
    apertures = (aperture(task, condition, steps[:, None], steps) for condition in conditions)
    fractions = [np.vecdot(across @ mask, up) / (2 * np.pi) for mask in apertures]
    return xr.DataArray(
        fractions, {"condition": list(conditions), "vertex": fields["vertex"].values}
    )
