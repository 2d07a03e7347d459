"""The three chequerboard tasks: their timing, and their apertures in the visual field."""

from typing import Literal, get_args

import numpy as np
import pandas as pd

from dotkit.core.validation import require_choice

Task = Literal["sides", "rings", "wedges", "rest"]
TASKS = get_args(Task)
FIELD_DEGREES = 11.0

_LEAD_S, _TAIL_S, _REST_S = 20.0, 24.0, 600.0
_BLOCK_S, _PAUSE_S, _BLOCKS_PER_SIDE = 10.0, 24.0, 8
_SIDE_ANGLES = {"left": 225.0, "right": 315.0}
_WEDGE_DEGREES = {"sides": 70.0, "wedges": 60.0}
_WEDGE_ECCENTRICITY = (2.5, 10.0)
# The paper does not give the rings' sizes.
_RING_CENTRES, _RING_WIDTH = np.linspace(1, 10, 18), 1.5
# The positions, the seconds at each, and the cycles.
_SWEEPS = {"rings": (np.arange(18), 2.0, 8), "wedges": (np.arange(0, 360, 10), 1.0, 10)}


def build_schedule(
    task: str, rng: np.random.Generator, reverse: bool
) -> tuple[pd.DataFrame, float]:
    """Return a run's events and duration in s, optionally with the sweep reversed."""
    require_choice("task", task, TASKS)
    if task == "rest":
        return pd.DataFrame({"onset": [], "trial_type": []}), _REST_S
    if task == "sides":
        labels = rng.permutation(np.repeat(list(_SIDE_ANGLES), _BLOCKS_PER_SIDE))
        duration, step = _BLOCK_S, _BLOCK_S + _PAUSE_S
    else:
        positions, step, cycles = _SWEEPS[task]
        labels, duration = np.tile(positions[:: -1 if reverse else 1], cycles).astype(str), step
    onsets = _LEAD_S + step * np.arange(len(labels))
    events = pd.DataFrame({"onset": onsets, "duration": duration, "trial_type": labels})
    return events, onsets[-1] + duration + _TAIL_S


def aperture(task: str, condition: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute the part of the visual field that a stimulus covers.

    Parameters
    ----------
    task
        "sides", "rings", "wedges" or "rest".
    condition
        A side's name, a wedge's central angle anticlockwise from the right, or a ring's number from
        the centre, 0 to 17. "rest" and the empty string cover nothing.
    x, y
        Positions to the right and upwards, in degrees of visual angle.

    Returns
    -------
    numpy.ndarray
        True where the chequerboard is displayed.
    """
    require_choice("task", task, TASKS)
    eccentricity = np.hypot(x, y)
    if condition in ("rest", ""):
        return np.zeros(eccentricity.shape, bool)
    if task == "rings":
        return np.abs(eccentricity - _RING_CENTRES[int(condition)]) <= _RING_WIDTH / 2
    centre_angle = _SIDE_ANGLES[condition] if task == "sides" else float(condition)
    angular_offset = np.abs((np.degrees(np.arctan2(y, x)) - centre_angle + 180) % 360 - 180)
    inner, outer = _WEDGE_ECCENTRICITY
    is_in_annulus = (eccentricity >= inner) & (eccentricity <= outer)
    return is_in_annulus & (angular_offset <= _WEDGE_DEGREES[task] / 2)
