import nibabel as nib
import numpy as np
from nilearn import datasets, surface

import dotkit as dk


def test_write_gifti_matches_fsaverage5_in_nilearn(head, tmp_path):
    image = dk.fnirs.example_truth()
    left, right = dk.geometry.write_gifti(image, head.cortex, tmp_path / "a.func.gii")
    assert (left.name, right.name) == ("a_hemi-L.func.gii", "a_hemi-R.func.gii")
    structures = [nib.load(path).meta["AnatomicalStructurePrimary"] for path in (left, right)]
    assert structures == ["CortexLeft", "CortexRight"]
    fsaverage = datasets.load_fsaverage("fsaverage5")
    loaded = surface.SurfaceImage(fsaverage["pial"], {"left": left, "right": right})
    np.testing.assert_array_equal(np.concatenate([*loaded.data.parts.values()]), image.T)

    meshes = dk.geometry.write_gifti(None, head.cortex, tmp_path / "a.surf.gii")
    meshes = [surface.load_surf_mesh(path) for path in meshes]
    np.testing.assert_allclose(
        np.r_[*(mesh.coordinates for mesh in meshes)], head.cortex.vertices, atol=1e-4
    )
    for mesh, side in zip(meshes, ("left", "right"), strict=True):
        np.testing.assert_array_equal(mesh.faces, fsaverage["pial"].parts[side].faces)
