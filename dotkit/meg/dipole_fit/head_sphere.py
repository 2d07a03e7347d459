"""The conducting sphere of one subject's head."""

from collections.abc import Sequence

import mne
import numpy as np
from mne.io.constants import FIFF

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.meg.dipole_fit.mne_input import Measurement

CENTRE_MM, RADIUS_MM = (0.0, 0.0, 40.0), 90.0

_MIN_POINT_COUNT = 10
_MIN_RADIUS_MM, _MAX_RADIUS_MM = 40.0, 130.0
_FIRST_OPM_COIL, _LAST_OPM_COIL = 8000, 8999


def choose_sphere(
    measurement: Measurement, centre: Sequence[float] | None, radius: float | None
) -> tuple[np.ndarray, float, str]:
    """Choose the sphere: the caller's, or one fitted to the digitised head, or a standard one.

    Parameters
    ----------
    measurement
        The data, whose ``info["dig"]`` holds the head shape.
    centre, radius
        In mm, or None.

    Returns
    -------
    tuple
        The centre in the head frame and the radius, in mm, and the origin of the centre: "given",
        "head shape" or "standard".
    """
    if centre is not None:
        return np.asarray(centre, float), RADIUS_MM if radius is None else radius, "given"
    _check_head_position(measurement)
    if (sphere := _fit_head_shape(measurement)) is not None:
        return sphere[0], sphere[1] if radius is None else radius, "head shape"
    if not measurement.simulated:
        emit_warning(
            f"{measurement.name or 'The data'}: there is no digitised head shape, so the sphere is "
            f"centred at {CENTRE_MM} mm. Moments depend on it: pass centre= if you know it."
        )
    return np.array(CENTRE_MM), RADIUS_MM if radius is None else radius, "standard"


def _check_head_position(measurement: Measurement) -> None:
    """Raise InputError for an identity transform, which means an unmeasured head (except OPMs)."""
    transform = measurement.info["dev_head_t"]
    if transform is None or not np.array_equal(transform["trans"], np.eye(4)):
        return
    channel = measurement.info["chs"][measurement.info.ch_names.index(measurement.channels[0])]
    if not _FIRST_OPM_COIL <= channel["coil_type"] <= _LAST_OPM_COIL:
        raise InputError(
            "info['dev_head_t'] is the identity, so the head's position was not measured. Set it, "
            "or pass centre= in the device frame."
        )


def _fit_head_shape(measurement: Measurement) -> tuple[np.ndarray, float] | None:
    kinds = {FIFF.FIFFV_POINT_EXTRA: "extra", FIFF.FIFFV_POINT_EEG: "eeg"}
    points = [
        kinds[point["kind"]] for point in measurement.info["dig"] or () if point["kind"] in kinds
    ]
    if len(points) < _MIN_POINT_COUNT:
        return None
    # Electrodes stand off the scalp, so they count only where the scalp itself was not digitised.
    point_kinds = ["extra"] if points.count("extra") >= _MIN_POINT_COUNT else ["extra", "eeg"]
    remedy = "Correct info['dig'], or pass centre= and radius=."
    try:
        radius, centre, _ = mne.bem.fit_sphere_to_headshape(
            measurement.info, point_kinds, units="mm", verbose="error"
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"MNE cannot fit a sphere to the head ({error}). {remedy}") from error
    if not _MIN_RADIUS_MM <= radius <= _MAX_RADIUS_MM:
        raise InputError(
            f"The head shape's radius must be {_MIN_RADIUS_MM:g} to {_MAX_RADIUS_MM:g} mm, got "
            f"{radius:.3g} mm. {remedy}"
        )
    return np.asarray(centre, float), float(radius)
