import nibabel as nib
import numpy as np
import pytest

import dotkit as dk


@pytest.fixture(scope="module")
def series():
    return dk.multiecho.simulate((14, 12, 10), 12, bold=1, s0=1).echoes[0]


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_write_nifti_crop_preserves_positions(series, tmp_path, name):
    subset = series.isel(voxel=dk.geometry.voxels_near(series, (30, 20, 10), 30).values)
    dk.geometry.write_nifti(subset, tmp_path / name, crop=True)
    image = nib.load(tmp_path / name)
    indices = np.argwhere(image.get_fdata()[..., 0])
    assert max(image.shape[:3]) < 7
    np.testing.assert_array_equal(image.get_fdata()[tuple(indices.T)], subset.T)
    in_mm = nib.affines.apply_affine(image.affine, indices)
    np.testing.assert_allclose(in_mm, dk.geometry.voxel_positions(subset), atol=1e-4)
    assert np.linalg.norm(in_mm - (30, 20, 10), axis=1).max() <= 30
    np.testing.assert_array_equal(dk.geometry.to_nifti(subset, crop=True).dataobj, image.dataobj)


def test_to_nifti_sets_repetition_time_only_for_regular_sampling(series):
    header = dk.geometry.to_nifti(series[[2, 3, 7, 8]]).header
    assert (header.get_zooms()[3], header["toffset"]) == pytest.approx((2.47, 4.94))
    uneven = dk.geometry.to_nifti(series[:3].assign_coords(time=[0, 1, 2.5]))
    assert uneven.header.get_xyzt_units() == ("mm", "unknown")


def test_write_nifti_cortical_image_has_position_and_space(head, tmp_path):
    image = dk.fnirs.example_truth().sel(chromo="HbO")
    dk.geometry.write_nifti(image, tmp_path / "a.nii.gz", head=head, crop=True)
    volume = nib.load(tmp_path / "a.nii.gz")
    assert volume.header.get_value_label("sform_code") == "template"
    positions = nib.affines.apply_affine(volume.affine, np.argwhere(volume.get_fdata() == 20))
    expected = head.cortex.vertices[image.values > 0].mean(axis=0)
    assert np.linalg.norm(positions.mean(axis=0) - expected) < 3
