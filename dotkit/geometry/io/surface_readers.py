"""Readers of FreeSurfer and GIFTI surfaces."""

import warnings
from collections.abc import Sequence
from os import PathLike as OsPath
from typing import Any

import nibabel as nib
import numpy as np

from dotkit.core.exceptions import (
    FileFormatError,
    InputError,
    SizeLimitError,
    prefix_error_source,
    translate_read_errors,
)
from dotkit.core.io.atomic_write import PathLike, require_file
from dotkit.geometry.mesh.surface import Surface

Paths = PathLike | Sequence[PathLike]

MAX_FILE_BYTES = 2**29
SIZE_LIMITS_MM = (40.0, 500.0)
_FORMAT_MESSAGE = (
    "This is not a FreeSurfer or GIFTI surface with vertices and triangles, or it is corrupt."
)
# The voxel axes that FreeSurfer's surface frame assumes for every volume, as columns.
_SURFACE_AXES = np.array([[-1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


def read_surfaces(paths: Paths) -> tuple[Surface, list[np.ndarray]]:
    """Return the merged, outward-oriented mesh, and candidate transforms to scanner coordinates.

    A file may declare its volume's geometry and yet hold scanner coordinates already, so the caller
    must test whether a transform applies.
    """
    meshes = [
        _read_surface(path) for path in ([paths] if isinstance(paths, str | OsPath) else paths)
    ]
    if not meshes:
        raise InputError("There is no surface file. Give one, or one for each hemisphere.")
    offsets = np.cumsum([0, *(len(surface.vertices) for surface, _ in meshes)])
    joined = Surface(
        np.concatenate([surface.vertices for surface, _ in meshes]),
        np.concatenate([s.faces + offset for (s, _), offset in zip(meshes, offsets, strict=False)]),
    )
    return joined, [frame for _, frame in meshes[:1] if frame is not None]


def orient_outward(vertices: np.ndarray, faces: np.ndarray) -> Surface:
    """Return the surface with its faces oriented to enclose a positive volume."""
    surface = Surface(vertices, faces)
    a, b, c = (surface.vertices - surface.vertices.mean(axis=0))[surface.faces.T]
    return surface if np.vecdot(a, np.cross(b, c)).sum() >= 0 else Surface(vertices, faces[:, ::-1])


def _read_surface(path: PathLike) -> tuple[Surface, np.ndarray | None]:
    path = require_file(path)
    with prefix_error_source(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SizeLimitError("A surface file must be at most 512 MiB. Check the path.")
        is_gifti = path.name.lower().endswith((".gii", ".gii.gz"))
        vertices, faces, geometry = (_read_gifti if is_gifti else _read_freesurfer)(str(path))
        surface = orient_outward(vertices, faces)
        size = np.ptp(surface.vertices, axis=0).max()
        if not SIZE_LIMITS_MM[0] <= size <= SIZE_LIMITS_MM[1]:
            raise InputError(
                f"The surface is {size:.3g} mm across, so it may be in metres or centimetres. "
                "Give it in mm."
            )
    if geometry is None:
        return surface, None
    frame = np.eye(4)
    frame[:3, :3], frame[:3, 3] = geometry[:3].T @ _SURFACE_AXES.T, geometry[3]
    return surface, frame


def _read_freesurfer(path: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    with translate_read_errors(_FORMAT_MESSAGE), warnings.catch_warnings(action="ignore"):
        # nibabel warns about a file without volume geometry.
        vertices, faces, volume = nib.freesurfer.read_geometry(path, read_metadata=True)
    has_geometry = volume.get("valid", "0").startswith("1")
    return vertices, faces, np.array([volume[f"{a}ras"] for a in "xyzc"]) if has_geometry else None


def _read_gifti(path: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    with translate_read_errors(_FORMAT_MESSAGE):
        image: Any = nib.load(path)
        points, faces = (image.get_arrays_from_intent(kind)[0] for kind in ("pointset", "triangle"))
    keys = [f"VolGeom{axis}_{part}" for axis in "XYZC" for part in "RAS"]
    if not all(key in points.meta for key in keys):
        return points.data, faces.data, None
    try:
        geometry = np.array([points.meta[key] for key in keys], float)
    except ValueError as error:
        raise FileFormatError(_FORMAT_MESSAGE) from error
    return points.data, faces.data, geometry.reshape(4, 3)
