"""The coordinate systems that files declare, and the transforms between them."""

import numpy as np

from dotkit.geometry.head_model.atlas_constants import MNI305_TO_MNI152
from dotkit.geometry.probes.probe import Points

# In MNI305 mm. They define the head frame of MNE-Python's "fsaverage" transform.
FSAVERAGE_FIDUCIALS = {
    "NAS": np.array([1.46763, 85.06715, -34.83611]),
    "LPA": np.array([-80.61612, -29.08875, -41.31077]),
    "RPA": np.array([84.36285, -28.50276, -41.27743]),
}
_RAS_FIDUCIAL_SYSTEMS = ("captrak", "elektaneuromag", "neuromagelektamegin", "neuromag")
_ALS_FIDUCIAL_SYSTEMS = ("ctf", "4dbti", "kityokogawa", "eeglab", "eeglab-hj")


def is_fiducial_system(coordinate_system: str) -> bool:
    """Return whether the nasion and ears define the system, so that it implies no head size."""
    return coordinate_system.casefold() in (*_RAS_FIDUCIAL_SYSTEMS, *_ALS_FIDUCIAL_SYSTEMS)


def compute_head_transform(landmarks: Points) -> np.ndarray:
    """Return the rigid 4 x 4 transform into MNE-Python's head frame.

    That frame has x through the ears, towards the right, and y through the nasion.
    """
    nasion, left, right = (landmarks[name] for name in ("NAS", "LPA", "RPA"))
    x_axis = (right - left) / np.linalg.norm(right - left)
    origin = left + (nasion - left) @ x_axis * x_axis
    y_axis = (nasion - origin) / np.linalg.norm(nasion - origin)
    return _build_transform(x_axis, y_axis, origin)


def get_transform_from_mni305(coordinate_system: str) -> np.ndarray | None:
    """Return the 4 x 4 transform from the atlas's frame to a BIDS system; None if unknown."""
    name = coordinate_system.casefold()
    if name == "mni305" or name.startswith("fsaverage"):
        return np.eye(4)
    if name in ("mni", "mnicolin27", "ixi549space") or name.startswith(("mni152", "icbm")):
        return MNI305_TO_MNI152
    if name in _RAS_FIDUCIAL_SYSTEMS:
        return compute_head_transform(FSAVERAGE_FIDUCIALS)
    if name in _ALS_FIDUCIAL_SYSTEMS:
        nasion, left, right = FSAVERAGE_FIDUCIALS.values()
        origin = (left + right) / 2
        x_axis = (nasion - origin) / np.linalg.norm(nasion - origin)
        y_axis = left - origin - (left - origin) @ x_axis * x_axis
        return _build_transform(x_axis, y_axis / np.linalg.norm(y_axis), origin)
    return None


def _build_transform(x_axis: np.ndarray, y_axis: np.ndarray, origin: np.ndarray) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3] = x_axis, y_axis, np.cross(x_axis, y_axis)
    transform[:3, 3] = -transform[:3, :3] @ origin
    return transform
