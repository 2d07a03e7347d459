import os
import subprocess
import sys

import numpy as np
import pytest

import dotkit as dk
from dotkit.geometry.head_model.atlas_builder import build_atlas_arrays
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.volume.affine import apply_affine


def test_build_atlas_arrays_matches_cached_atlas(head):
    """Also checks MNE-Python's data files, whose paths are not a public interface."""
    arrays = build_atlas_arrays()
    np.testing.assert_array_equal(arrays["labels"], head.labels)
    np.testing.assert_allclose(arrays["cortex_vertices"], head.cortex.vertices, atol=1e-6)


def test_atlas_tissues_are_ordered_from_scalp_inward(head):
    start = head.landmarks["C4"]
    ray = start + np.linspace(0, 0.6, 200)[:, None] * ([0, -20, 20] - start)
    voxels = np.rint(apply_affine(np.linalg.inv(head.affine), ray)).astype(int)
    crossed_tissues = dict.fromkeys(
        head.tissues[label] for label in head.labels[tuple(voxels.T)] if label
    )
    assert list(crossed_tissues) == ["scalp", "skull", "csf", "grey", "white"]


def test_atlas_cortex_is_in_grey_matter(head):
    cortex = head.cortex
    assert len(cortex.vertices) == 20484
    assert cortex.medial_wall.sum() == 1047
    voxels = np.rint(apply_affine(np.linalg.inv(head.affine), cortex.vertices)).astype(int)
    assert np.mean(head.labels[tuple(voxels[~cortex.medial_wall].T)] == 4) > 0.9
    assert cortex.inflated[:10242, 0].max() < 0 < cortex.inflated[10242:, 0].min()
    assert cortex.pial.shape == cortex.vertices.shape


@pytest.mark.parametrize(("site", "depth"), [("C3", 14.0), ("Cz", 22.2), ("O1", 13.1)])
def test_atlas_cortex_depth_matches_expected(head, site, depth):
    nearest = np.linalg.norm(head.cortex.vertices - head.landmarks[site], axis=1).min()
    assert nearest == pytest.approx(depth, abs=1)


def test_atlas_landmarks_are_on_scalp_and_correct_side(head):
    projection = find_closest_points(head.scalp, np.array(list(head.landmarks.values())))
    assert len(head.landmarks) > 330
    assert np.abs(projection.heights).max() < 1e-6
    assert head.landmarks["LPA"][0] < head.landmarks["C3"][0] < 0 < head.landmarks["C4"][0]
    assert head.landmarks["INI"][1] < 0 < head.landmarks["NAS"][1]


def test_atlas_arrays_are_read_only(head):
    assert dk.geometry.atlas() is head
    for array in (head.labels, head.landmarks["Cz"], head.cortex.inflated):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_sensitivity_from_cache_avoids_slow_imports(head):
    script = (
        "import sys, dotkit as dk; head = dk.geometry.atlas();"
        "probe = dk.geometry.grid(head, rows=1, columns=2);"
        "dk.light.sensitivity(head, dk.geometry.register(probe, head));"
        "print(sorted({'mne', 'nilearn', 'numba'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script]
    runs = [subprocess.check_output(command, env=os.environ, text=True) for _ in range(2)]
    assert runs[1].strip() == "[]"
