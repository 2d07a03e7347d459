"""Tissue labels and coordinate conventions of the atlas."""

import numpy as np

TISSUES = {1: "scalp", 2: "skull", 3: "csf", 4: "grey", 5: "white"}
# Vertices whose white and pial positions are closer than this belong to the medial wall.
MEDIAL_WALL_THICKNESS_MM = 0.5
# FreeSurfer's documented affine between the two templates.
MNI305_TO_MNI152 = np.array(
    [
        [0.9975, -0.0073, 0.0176, -0.0429],
        [0.0146, 1.0009, -0.0024, 1.5496],
        [-0.0130, -0.0093, 0.9971, 1.1840],
        [0.0, 0.0, 0.0, 1.0],
    ]
)
