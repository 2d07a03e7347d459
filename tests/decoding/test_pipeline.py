from dataclasses import replace

import nibabel
import numpy as np
import pytest
import xarray as xr
from scipy import signal

import dotkit as dk
from dotkit import decoding
from tests.decoding.factories import BLOCKS, WEDGES, split_tapping_run


def test_pipeline_preprocess_equals_published_steps(simulator):
    recording = simulator.recording("wedges")
    clean = decoding.Pipeline().preprocess(recording)
    light = recording.data.values
    y = -np.log(light / light.mean(axis=-1, keepdims=True))
    good = y.std(axis=-1).max(axis=1) <= 0.075
    assert 0 < (~good).sum() == len(clean.dropped)
    y = signal.sosfiltfilt(
        signal.butter(3, 0.02, "high", fs=5, output="sos"), y[good], padtype="even", padlen=1000
    )
    scalp = y[recording.distances.values[good] < 20].mean(axis=0)
    y -= scalp * (np.vecdot(y, scalp) / np.vecdot(scalp, scalp))[..., None]
    y = signal.sosfiltfilt(signal.butter(3, 0.5, fs=5, output="sos"), y)[..., ::5]
    assert np.std((clean.data.values - y)[..., 60:-60]) < 0.01 * y.std()
    near = decoding.Pipeline(neighbours=2).preprocess(recording).distances
    assert 27 < near.max() < 33


def test_pairings_reproduce_published_ranking_in_simulation(simulator, pipeline):
    sides = decoding.pairings(simulator.study("sides", 2, 2, 1, pipeline=pipeline), BLOCKS)
    within = sides.train_subject == sides.test_subject
    assert (sides.auc.where(within).mean(["train", "test"]) > 0.97).all()
    assert 0.6 < sides.auc.where(~within).mean() < sides.auc.where(within).mean()
    assert sides["null"].mean() == pytest.approx(0.5, abs=0.02)

    wedges = decoding.pairings(simulator.study("wedges", 2, 2, 2, pipeline=pipeline), WEDGES)
    table = decoding.summary(wedges).set_index("relation")
    assert table.error["other sitting"] < 30 < table.error["other subject"] < 70
    assert (table.p_value < 0.05).all()
    errors = wedges.error_by_position.where(wedges.train_subject == wedges.test_subject)
    assert errors.sel(position=slice(190, 350)).mean() < errors.sel(position=slice(10, 170)).mean()

    sparse = decoding.pairings(decoding.Simulator("30 mm").study("wedges", 1, 1, 2), WEDGES)
    assert sparse.error.mean() > 2 * wedges.error[:2, :2].mean()


def test_retinotopy_has_visual_cortex_layout(head):
    fields = decoding.retinotopy(head.cortex)
    fields = fields.isel(vertex=(fields.eccentricity > 2) & (fields.area > 1))
    x, y, z = head.cortex.vertices[fields.vertex].T
    right, up = np.cos(np.radians(fields.angle.values)), np.sin(np.radians(fields.angle.values))
    assert (x * right < 0).mean() > 0.98
    assert z[up > 0.1].mean() + 15 < z[up < -0.1].mean()
    assert np.corrcoef(fields.eccentricity, y)[0, 1] > 0.5
    depth = dk.geometry.depth(head).values[fields.vertex]
    assert depth[up > 0.1].mean() > depth[up < -0.1].mean()


@pytest.mark.parametrize("on", ["channels", "cortex"])
def test_pipeline_decodes_real_tapping_against_rest(data, head, on):
    halves = split_tapping_run(data)
    probe = dk.geometry.register(halves[0].probe, head)
    sensitivity = dk.light.sensitivity(head, probe) if on == "cortex" else None
    runs = decoding.shared_view(list(map(decoding.Pipeline(sensitivity, head.cortex).run, halves)))
    result = decoding.pairings(runs, BLOCKS).sel(train="first half", test="second half")
    assert result.auc > 0.9
    assert result.p_value < 0.01
    assert result["null"].mean() == pytest.approx(0.5, abs=0.04)


def test_decode_detects_leakage_after_refiltering(simulator):
    recording = simulator.recording("sides")
    runs = [decoding.Pipeline(band=(low, 0.5)).run(recording) for low in (0.01, 0.02)]
    with pytest.raises(dk.InputError, match="same samples"):
        decoding.decode(runs[0], replace(runs[1], name="other"), BLOCKS)


def test_pipeline_voxel_image_overlaps_active_cortex_in_nifti(head, tmp_path):
    simulator = decoding.Simulator(noise=0.05)
    sensitivity = dk.light.sensitivity(head, simulator.probe, on="voxels", voxel_mm=4)
    run = decoding.Pipeline(sensitivity).run(simulator.recording("sides"))
    left = decoding.templates(run, BLOCKS).sel(condition="left")
    dk.geometry.write_nifti(left, tmp_path / "left.nii.gz")
    image = nibabel.load(tmp_path / "left.nii.gz")
    volume = image.get_fdata()
    peak = nibabel.affines.apply_affine(image.affine, np.argwhere(volume == volume.max())[0])
    np.testing.assert_allclose(peak, [left[axis][left.argmax("voxel")] for axis in "xyz"])
    assert volume.sum() == pytest.approx(left.values.sum(), rel=1e-4)
    fields = simulator.retinotopy()
    driven = fields.vertex[(abs(fields.angle - 225) < 35) & (abs(fields.eccentricity - 6) < 4)]
    assert np.linalg.norm(head.cortex.vertices[driven] - peak, axis=1).min() < 12

    dk.geometry.write_nifti(run.frames[10:20:2], tmp_path / "run.nii")
    header = nibabel.load(tmp_path / "run.nii").header
    assert (header.get_zooms(), header["toffset"]) == ((4, 4, 4, 2), 10)
    for name, message in (("run.nii", "exists already"), ("run.img", r"must end in \.nii")):
        with pytest.raises(dk.InputError, match=message):
            dk.geometry.write_nifti(left, tmp_path / name)


def test_pipeline_run_in_chunks_equals_image(simulator, pipeline, monkeypatch):
    monkeypatch.setattr("dotkit.decoding.preprocessing.pipeline.LARGE_CHUNK_SIZE", 1)
    recording = simulator.recording("rings")
    image = pipeline.image(recording).sel(chromo="HbO").T.astype(np.float32)
    frames = pipeline.run(recording).frames
    xr.testing.assert_allclose(frames, image, atol=1e-6)
    assert frames.attrs == image.attrs
