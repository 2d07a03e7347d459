"""The sensor arrays of three MEG systems, with a head placed inside."""

from functools import cache
from typing import Literal

import mne
import numpy as np

from dotkit.core.validation import require_choice
from dotkit.meg.dipole_fit.head_sphere import CENTRE_MM

type System = Literal["VectorView", "CTF", "Magnes"]

# Each system's sampling rate, in Hz.
SYSTEMS = {"VectorView": 1000.0, "CTF": 1200.0, "Magnes": 1017.25}

_CANONICAL = {"VectorView": "neuromag", "CTF": "ctf275"}
_MAGNES_COIL, _MAGNES_CHANNELS = 4001, 248
_MAGNES_AXES_M, _MAGNES_LOWEST = (0.108, 0.122, 0.115), -0.35


def helmet(system: System) -> mne.Info:
    """Build the sensor array of an MEG system, with a head at its centre.

    Parameters
    ----------
    system
        "VectorView" and "CTF" are MNE's canonical arrays (306 and 274 channels). "Magnes" is 248
        coils evenly distributed over a helmet of about the right size, not the vendor's positions.

    Returns
    -------
    mne.Info
        Channel positions, coil types, the sampling rate and the device-to-head transform.
    """
    require_choice("system", system, SYSTEMS)
    return _build_info(system).copy()


@cache
def _build_info(system: str) -> mne.Info:
    if system in _CANONICAL:
        definitions = mne.channels.read_meg_canonical_info(_CANONICAL[system])["chs"]
    else:
        definitions = _build_magnes_channels()
    kinds = [
        "grad" if definition["unit"] == mne.io.constants.FIFF.FIFF_UNIT_T_M else "mag"
        for definition in definitions
    ]
    info = mne.create_info(
        [definition["ch_name"] for definition in definitions], SYSTEMS[system], kinds
    )
    for channel, definition in zip(info["chs"], definitions, strict=True):
        channel.update(loc=definition["loc"].copy(), coil_type=definition["coil_type"])
    locations = np.array([definition["loc"][:3] for definition in definitions])
    upper = locations[locations[:, 2] > np.median(locations[:, 2])]
    centre = np.linalg.lstsq(np.c_[2 * upper, np.ones(len(upper))], np.sum(upper**2, axis=1))[0][:3]
    to_head = np.eye(4)
    to_head[:3, 3] = np.divide(CENTRE_MM, 1e3) - centre
    info["dev_head_t"] = mne.Transform("meg", "head", to_head)
    return info


def _build_magnes_channels() -> list[dict]:
    steps = np.arange(_MAGNES_CHANNELS) + 0.5
    height, azimuth = (
        1 - (1 - _MAGNES_LOWEST) * steps / len(steps),
        np.pi * (3 - np.sqrt(5)) * steps,
    )
    ring = np.sqrt(1 - height**2)
    outward = np.c_[ring * np.cos(azimuth), ring * np.sin(azimuth), height]
    tangent = np.c_[-np.sin(azimuth), np.cos(azimuth), 0 * azimuth]
    locations = np.c_[outward * _MAGNES_AXES_M, tangent, np.cross(outward, tangent), outward]
    return [
        {"ch_name": f"A{number}", "loc": location, "coil_type": _MAGNES_COIL, "unit": None}
        for number, location in enumerate(locations, 1)
    ]
