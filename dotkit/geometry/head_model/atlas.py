"""The adult atlas head: ICBM152 tissues with fsaverage surfaces."""

from functools import cache

from dotkit.core.cache import Arrays, load_or_compute
from dotkit.core.progress import print_status
from dotkit.geometry.head_model.atlas_constants import TISSUES
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.mesh.surface import Surface

CACHE_VERSION = 1  # Increment when the build changes, to invalidate cached heads.


@cache
def atlas() -> Head:
    """Return the adult atlas head, with five tissues in 1 mm voxels.

    It is built on first use from data that nilearn and MNE-Python install, then cached on disk.

    Returns
    -------
    Head
        In fsaverage (MNI305) coordinates, with the 10-05 points and 20,484 cortical vertices in the
        order of fsaverage5, left hemisphere first. Its arrays are shared and read-only.

    Examples
    --------
    >>> import dotkit as dk
    >>> len(dk.geometry.atlas().cortex.vertices)
    20484
    """
    arrays = load_or_compute("atlas", CACHE_VERSION, _build_arrays)
    for array in arrays.values():
        array.flags.writeable = False
    display = {name: arrays[name] for name in ("pial", "inflated", "sulcal_depth", "medial_wall")}
    return Head(
        arrays["labels"],
        arrays["affine"],
        dict(TISSUES),
        Surface(arrays["cortex_vertices"], arrays["cortex_faces"], **display),
        Surface(arrays["scalp_vertices"], arrays["scalp_faces"]),
        dict(zip(arrays["landmark_names"].tolist(), arrays["landmarks"], strict=True)),
        name="ICBM152 with fsaverage5",
        space="template",
    )


def _build_arrays() -> Arrays:
    print_status("Building the atlas head, on this first use only")
    # MNE-Python and nilearn are slow to import.
    from dotkit.geometry.head_model.atlas_builder import build_atlas_arrays

    return build_atlas_arrays()
