"""GIFTI export of surfaces and cortical images, one file per hemisphere."""

from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData
from scipy.sparse.csgraph import connected_components

from dotkit.core.exceptions import InputError
from dotkit.core.io.atomic_write import PathLike, stage_directory
from dotkit.core.provenance import format_description
from dotkit.geometry.head_model.surface_to_volume import get_vertex_indices
from dotkit.geometry.mesh.surface import Surface

_MAX_HEMISPHERE_ASPECT = 0.6  # Width divided by length: 0.4 for a hemisphere, 0.8 for a brain.
_ENTITIES = {"CortexLeft": "_hemi-L", "CortexRight": "_hemi-R", "CortexRightAndLeft": ""}


def write_gifti(
    values: xr.DataArray | None, cortex: Surface, path: PathLike, *, overwrite: bool = False
) -> list[Path]:
    """Write an image on the cortex as GIFTI, or with None the surface to show it on.

    Parameters
    ----------
    values
        Image with ``vertex`` and any other dimensions. Each combination of their labels is a named
        map of an entire hemisphere, 0 outside the field of view.
    cortex
        The surface that ``vertex`` indexes.
    path
        By convention NAME.func.gii for values and NAME.surf.gii for the surface. The hemispheres
        are written to NAME_hemi-L.func.gii and NAME_hemi-R.func.gii. A mesh that joins them is
        written to ``path`` itself.
    overwrite
        Whether existing files may be replaced.

    Returns
    -------
    list of pathlib.Path
        The files, left hemisphere first.
    """
    path = Path(path).expanduser()
    if path.suffix != ".gii":
        raise InputError(f"path must end in .gii, got {str(path)!r}.")
    suffix = (
        "".join(path.suffixes[-2:]) if path.stem.endswith((".func", ".surf", ".shape")) else ".gii"
    )
    paths = []
    with stage_directory(path.parent, overwrite=overwrite) as stage:
        for structure, mask in _split_hemispheres(cortex).items():
            metadata = {"AnatomicalStructurePrimary": structure}
            if values is None:
                arrays = _build_mesh_arrays(cortex, mask, metadata)
            else:
                arrays = _build_map_arrays(values, cortex, mask)
            metadata["Description"] = "cortex" if values is None else format_description(values)
            paths.append(
                path.with_name(path.name.removesuffix(suffix) + _ENTITIES[structure] + suffix)
            )
            GiftiImage(darrays=arrays, meta=GiftiMetaData(metadata)).to_filename(
                stage / paths[-1].name
            )
    return paths


def _split_hemispheres(cortex: Surface) -> dict[str, np.ndarray]:
    """Return a vertex mask for each GIFTI structure, from the mesh's connected components."""
    width, length, _ = np.ptp(cortex.vertices, axis=0)
    x = cortex.vertices[:, 0]
    if width < _MAX_HEMISPHERE_ASPECT * length:
        return {"CortexLeft" if x.mean() < 0 else "CortexRight": np.ones(len(x), bool)}
    components = connected_components(cortex.adjacency, directed=False)[1]
    is_left = (np.bincount(components, x) / np.bincount(components) < x.mean())[components]
    if 0.25 < is_left.mean() < 0.75:
        return {"CortexLeft": is_left, "CortexRight": ~is_left}
    return {"CortexRightAndLeft": np.ones(len(x), bool)}


def _build_mesh_arrays(
    cortex: Surface, mask: np.ndarray, metadata: dict[str, str]
) -> list[GiftiDataArray]:
    faces = (mask.cumsum() - 1)[cortex.faces[mask[cortex.faces[:, 0]]]]
    metadata = metadata | {"AnatomicalStructureSecondary": "MidThickness"}
    metadata["GeometricType"] = "Anatomical"
    return [
        GiftiDataArray(cortex.vertices[mask].astype(np.float32), "pointset", meta=metadata),
        GiftiDataArray(faces.astype(np.int32), "triangle"),
    ]


def _build_map_arrays(
    values: xr.DataArray, cortex: Surface, mask: np.ndarray
) -> list[GiftiDataArray]:
    vertices, arrays = get_vertex_indices(values, cortex), []
    maps = values.transpose(..., "vertex")
    labels = product(*([f"{dim} {v}" for v in maps[dim].values] for dim in maps.dims[:-1]))
    for label, row in zip(labels, maps.values.reshape(-1, len(vertices)), strict=True):
        full_map = np.zeros(len(cortex.vertices), np.float32)
        full_map[vertices] = row
        name = ", ".join(label) or str(values.name or "values")
        arrays.append(GiftiDataArray(full_map[mask], meta=GiftiMetaData(Name=name)))
    return arrays
