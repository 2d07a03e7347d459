"""The head model: tissue labels in voxels, with cortex, scalp and landmarks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from dotkit.geometry.mesh.surface import Surface

Space = Literal["scanner", "aligned", "talairach", "mni", "template"]


@dataclass(frozen=True, eq=False, repr=False)
class Head:
    """A head model in one RAS frame, in mm: x to the right, y forward, z up.

    Parameters
    ----------
    labels
        3-D uint8 array with the tissue label of each cubic voxel; 0 is air.
    affine
        4 x 4 transform from a voxel's indices to the position of its centre.
    tissues
        Name of each label: "scalp", "skull", "csf", "grey", "white" or any other.
    cortex
        Mid-surface of the grey matter, on which images are reconstructed.
    scalp
        Outer surface, on which optodes are placed.
    landmarks
        Positions by name: "NAS", "INI", "LPA", "RPA" and the 10-05 points.
    name
        Name recorded in the attributes of results.
    space
        NIfTI name of the frame: "scanner" for a subject's MRI, "template" for a template such as
        fsaverage (MNI305), "mni" for MNI152, "talairach", or "aligned" for any other.
    """

    labels: np.ndarray
    affine: np.ndarray
    tissues: Mapping[int, str]
    cortex: Surface
    scalp: Surface
    landmarks: Mapping[str, np.ndarray] = field(default_factory=dict)
    name: str = "head"
    space: Space = "aligned"

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.labels.shape))
        return (
            f"<Head {self.name!r}: {shape} voxels of {self.voxel_mm:g} mm; "
            f"{', '.join(self.tissues.values())}; {len(self.cortex.vertices):,} cortical vertices>"
        )

    @property
    def space_code(self) -> int:
        """NIfTI's and GIFTI's number for ``space``."""
        return 1 + get_args(Space).index(self.space)

    @property
    def voxel_mm(self) -> float:
        """The length of a voxel's edge."""
        return float(np.linalg.norm(self.affine[:3, 0]))
