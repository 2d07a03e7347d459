"""Landmarks of the ICBM152 template head, on which NIRx's software positions optodes.

NIRx's software writes these coordinates into the SNIRF files that it exports. All 37 equal, to
0.1 mm, landmarks of ``tests/data/sub-01_task-inclusion_nirs.snirf`` in the snirf2bids repository
(BUNPC, MIT licence).
"""

import numpy as np

from dotkit.geometry.coregistration.coordinate_systems import (
    FSAVERAGE_FIDUCIALS,
    compute_head_transform,
)
from dotkit.geometry.probes.probe import Points

# In mm. The template's 10-20 points lie about 11 mm from the atlas's, and its fiducials 15 mm
# from fsaverage's, so neither can stand in for them.
TEMPLATE_LANDMARKS = {
    "NAS": (0.4, 85.9, -47.6),
    "INI": (0.2, -120.5, -25.8),
    "LPA": (-83.8, -18.6, -57.2),
    "RPA": (83.9, -16.6, -56.7),
    "Fp1": (-29.2, 85.2, -14.2),
    "Fpz": (0.2, 89.2, -7.8),
    "Fp2": (29.2, 85.2, -13.8),
    "AF3": (-35.6, 78.8, 16.1),
    "AF4": (35.3, 79.0, 16.4),
    "F7": (-70.6, 42.9, -19.3),
    "F3": (-51.8, 55.8, 37.2),
    "Fz": (-0.2, 62.4, 65.5),
    "F4": (51.2, 56.3, 37.5),
    "F8": (70.1, 43.8, -18.5),
    "FC5": (-77.4, 19.0, 18.9),
    "FC1": (-36.0, 27.6, 77.8),
    "FC2": (35.2, 28.3, 78.0),
    "FC6": (77.0, 20.4, 19.5),
    "T7": (-84.8, -16.2, -16.3),
    "C3": (-70.6, -11.5, 63.1),
    "Cz": (-0.5, -8.4, 101.4),
    "C4": (69.7, -9.8, 63.6),
    "T8": (84.6, -14.2, -15.6),
    "CP5": (-82.5, -47.3, 27.8),
    "CP1": (-39.4, -48.3, 92.8),
    "CP2": (38.8, -47.7, 93.2),
    "CP6": (82.8, -46.0, 28.5),
    "P7": (-73.9, -75.6, -7.5),
    "P3": (-58.0, -81.3, 56.2),
    "Pz": (-0.4, -83.4, 84.4),
    "P4": (58.1, -80.5, 57.0),
    "P8": (74.4, -74.6, -7.0),
    "PO3": (-38.8, -105.0, 37.0),
    "PO4": (39.0, -104.7, 37.6),
    "O1": (-30.2, -116.0, 6.8),
    "Oz": (0.0, -119.5, 14.2),
    "O2": (30.6, -115.8, 7.1),
}
# An unrelated optode comes this close to a template point in about one probe of 10,000.
_MATCH_TOLERANCE_MM = 0.12


def restore_template_landmarks(optodes: np.ndarray, landmarks: Points) -> Points:
    """Return the template's landmarks if ``optodes`` lie on its points, or else ``landmarks``.

    NIRx's .nirs files and early SNIRF files have no landmarks. MNE-Python moves NIRx optodes to
    fsaverage's head frame and gives them fsaverage's fiducials, and MNE-NIRS exports those.
    """
    points = np.array(list(TEMPLATE_LANDMARKS.values()))
    if landmarks:
        to_head = compute_head_transform(FSAVERAGE_FIDUCIALS)
        rotation, translation = to_head[:3, :3], to_head[:3, 3]
        if not all(
            np.allclose(landmarks.get(name, np.nan), rotation @ position + translation, atol=0.01)
            for name, position in FSAVERAGE_FIDUCIALS.items()
        ):
            return landmarks
        points = points @ rotation.T + translation
    if (np.linalg.norm(optodes[:, None] - points, axis=2) < _MATCH_TOLERANCE_MM).any():
        return dict(zip(TEMPLATE_LANDMARKS, points, strict=True))
    return landmarks
