"""Sensitivity in voxels and on the scalp, and what is made from it."""

import numpy as np
import pytest

import dotkit as dk
from dotkit.geometry.volume.affine import apply_affine, sample_labels


@pytest.fixture(scope="module")
def probe(head):
    return dk.geometry.grid(head, "C3", rows=1, columns=2, wavelengths=[850])


@pytest.fixture(scope="module")
def paths(head, probe):
    return dk.light.sensitivity(head, probe, on="tissue")


def test_sensitivity_on_voxels_and_scalp_sums_to_partial_paths(head, probe, paths):
    voxels = dk.light.sensitivity(head, probe, on="voxels", tissues=["grey", "white"], voxel_mm=3)
    brain = paths.sel(tissue=["grey", "white"]).sum("tissue")
    assert voxels.dtype == np.float32
    np.testing.assert_allclose(voxels.sum("voxel"), brain, rtol=5e-3)
    scalp = dk.light.sensitivity(head, probe, on="scalp")
    np.testing.assert_allclose(scalp.sum("vertex"), paths.sel(tissue="scalp"), rtol=5e-3)
    peak = head.scalp.vertices[scalp.sum("channel").idxmax("vertex").astype(int).item()]
    assert min(np.linalg.norm(peak - xyz) for xyz in probe.optodes.values()) < 10


def test_sensitivity_on_voxels_preserves_grid(head, probe, tmp_path):
    voxels = dk.light.sensitivity(head, probe, on="voxels", tissues="grey", voxel_mm=1)
    dk.save(voxels, tmp_path / "a.nc")
    summed = dk.load(tmp_path / "a.nc").sum(["channel", "wavelength"])
    image = dk.geometry.to_nifti(summed)
    indices = np.argwhere(image.get_fdata())
    points = apply_affine(image.affine, indices)
    np.testing.assert_array_equal(points.T, [summed.x, summed.y, summed.z])
    np.testing.assert_array_equal(indices.T, [summed.i, summed.j, summed.k])
    assert (sample_labels(head.labels, head.affine, points) == 4).all()
    assert 9 < dk.geometry.depth(head, voxels).min() < 14


def test_depth_matches_brute_force_search(head):
    depth = dk.geometry.depth(head)[::200]
    weights = np.random.default_rng(0).dirichlet([0.5] * 3, 40)
    scalp = (weights @ head.scalp.vertices[head.scalp.faces]).reshape(-1, 3)
    expected = [np.linalg.norm(scalp - xyz, axis=1).min() for xyz in head.cortex.vertices[::200]]
    assert depth.values == pytest.approx(expected, abs=0.2)


def test_field_of_view_is_small_and_shallow(head, probe):
    visible_mask = dk.light.field_of_view(dk.light.sensitivity(head, probe), 0.05)
    assert 10 < visible_mask.sum() < visible_mask.size / 3
    assert dk.geometry.depth(head, visible_mask)[visible_mask].max() < 27


def test_sensitivity_oversized_result_or_unknown_tissue_raises(head, probe, monkeypatch):
    with pytest.raises(dk.InputError, match="no tissue named 'brain'"):
        dk.light.sensitivity(head, probe, on="voxels", tissues=["brain"])
    monkeypatch.setattr("dotkit.light.forward.MAX_SENSITIVITY_BYTES", 1000)
    with pytest.raises(dk.InputError, match="larger voxel_mm"):
        dk.light.sensitivity(head, probe, on="voxels", threshold=0.5)


def test_sensitivity_on_depth_matches_voxel_depths(head, probe, paths):
    layers = dk.light.sensitivity(head, probe, on="depth")
    np.testing.assert_allclose(layers.sum("depth"), paths.sum("tissue"), rtol=1e-3)
    voxels = dk.light.sensitivity(head, probe, on="voxels")
    by_surface = dk.geometry.depth(head, voxels).weighted(voxels).mean("voxel")
    np.testing.assert_allclose(layers.depth.weighted(layers).mean("depth"), by_surface, atol=0.5)


def test_banana_matches_sensitivity(head, probe, paths, tmp_path):
    banana = dk.light.banana(head, probe, 850)
    np.testing.assert_allclose(banana.path, paths[0, 0], rtol=2e-3)
    voxels = dk.light.sensitivity(head, probe, on="voxels")[0, 0]
    pixel = banana.sel(along=0, below=8)
    nearest = sum((voxels[axis] - pixel[axis].item()) ** 2 for axis in "xyz").argmin("voxel")
    assert pixel.density.item() == pytest.approx(voxels[nearest].item() / 8, rel=0.25)
    dk.save(banana, tmp_path / "banana.nc")
    assert dk.load(tmp_path / "banana.nc").identical(banana)


def test_sensitivity_cortex_mean_is_sum_divided_by_cell_size(head, probe):
    summed, mean = (
        dk.light.sensitivity(head, probe, on=on)[0, 0] for on in ("cortex", "cortex_mean")
    )
    vertex = summed.idxmax().astype(int).item()
    grey = apply_affine(head.affine, np.argwhere(head.labels == 4))
    close = grey[np.linalg.norm(grey - head.cortex.vertices[vertex], axis=1) < 8]
    nearest_vertices = [
        np.linalg.norm(head.cortex.vertices - xyz, axis=1).argmin() for xyz in close
    ]
    assert (summed / mean).sel(vertex=vertex) == pytest.approx(
        nearest_vertices.count(vertex), abs=1
    )
