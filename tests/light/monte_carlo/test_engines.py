"""Sensitivities from the Monte Carlo engines."""

from dataclasses import replace

import numpy as np
import pytest

import dotkit as dk
from dotkit.light import MCX, Medium, MonteCarlo
from dotkit.light.monte_carlo.batching import VoxelBeam
from tests.light.factories import build_slab_head, build_slab_properties, build_star_probe

pytestmark = pytest.mark.usefixtures("disable_cache")


@pytest.fixture
def disable_cache(monkeypatch):
    monkeypatch.setattr(
        "dotkit.light.forward.load_or_compute", lambda name, inputs, compute: compute()
    )


@pytest.mark.parametrize("name", ["homogeneous", "layered"])
def test_sensitivity_adjoint_paths_match_detected_photons(data, name):
    reference = np.load(data / f"forward/slab_{name}.npz")
    paths = dk.light.sensitivity(
        build_slab_head(reference["labels"]),
        build_star_probe([15, 21, 31], source=(35.5, 50.5, 0)),
        on="tissue",
        # The reference counts the photons that leave at any angle.
        engine=MonteCarlo(400_000, detector_aperture=1),
        properties=build_slab_properties(reference["prop"][1:]),
    )[0]
    expected = reference["partial_path"][[7, 10, 15]]
    reference_error = reference["partial_path_se"][[7, 10, 15]].sum(axis=1) / expected.sum(axis=1)
    noise = 2 * np.hypot(paths.sampling_error.values, reference_error)
    assert (abs(paths.values.sum(axis=1) / expected.sum(axis=1) - 1) < 0.04 + noise).all()
    assert (abs(paths.values / expected - 1) < 0.06 + noise[:, None]).all()
    assert noise.max() < 0.06


def test_sensitivity_sampling_error_matches_variation_across_seeds():
    head, probe = (
        build_slab_head(np.ones((90, 50, 30))),
        build_star_probe([30, 45], source=(22.5, 25.5, 0)),
    )
    options = {"on": "tissue", "properties": build_slab_properties([(0.015, 0.8, 0, 1.37)])}
    runs = [
        dk.light.sensitivity(head, probe, engine=MonteCarlo(50_000, seed), **options)
        for seed in range(12)
    ]
    paths = np.array([run.values.ravel() for run in runs])
    observed_error = paths.std(axis=0, ddof=1) / paths.mean(axis=0)
    reported_error = np.sqrt(np.mean([run.sampling_error.values[0] ** 2 for run in runs], axis=0))
    assert (observed_error < [0.05, 0.12]).all()
    assert observed_error == pytest.approx(reported_error, rel=0.5)


def test_sensitivity_diffusion_matches_monte_carlo_on_atlas(head, tmp_path):
    probe = dk.geometry.grid(
        head,
        "C3",
        rows=1,
        columns=4,
        spacing=14.5,
        max_distance=45,
        short_distance=None,
        wavelengths=[850],
    )
    diffuse, sampled = (
        dk.light.sensitivity(head, probe, on="voxels", tissues=["grey"], voxel_mm=1, engine=engine)
        for engine in (dk.light.Diffusion(1), MonteCarlo(500_000))
    )
    common_voxels = np.intersect1d(diffuse.voxel, sampled.voxel)
    for channel in probe.channels:
        a, b = (
            result.sel(channel=channel, voxel=common_voxels).values[0]
            for result in (diffuse, sampled)
        )
        assert np.corrcoef(a, b)[0, 1] > 0.98
    dk.save(sampled, tmp_path / "a.nc")
    assert dk.load(tmp_path / "a.nc").identical(sampled)


def test_sensitivity_too_few_photons_warns():
    head, probe = (
        build_slab_head(np.ones((90, 50, 30))),
        build_star_probe([70], source=(10.5, 25.5, 0)),
    )
    options = {"on": "tissue", "properties": build_slab_properties([(0.02, 1, 0, 1.37)])}
    with pytest.warns(dk.DataWarning, match="sampling error|No measurable light"):
        dk.light.sensitivity(head, probe, engine=MonteCarlo(800), **options)


def test_mcx_fluence_matches_monte_carlo(capfd):
    pytest.importorskip("pmcxcl", reason="needs the extra 'mcx' and an OpenCL driver")
    # Unequal sides, 2 mm voxels, a gap in the labels and two indices expose errors in the settings.
    labels = np.ones((30, 20, 12), np.uint8)
    labels[:, :, 3:] = 3
    slab = build_slab_head(labels)
    top = dk.geometry.Surface(2 * slab.scalp.vertices, slab.scalp.faces)
    affine = np.diag([2, 2, 2, 1]) @ slab.affine
    head = replace(slab, affine=affine, scalp=top, tissues={1: "layer 1", 3: "layer 2"})
    properties = build_slab_properties([(0.02, 1.6, 0.5, 1.37), (0.03, 1, 0, 1.5)])
    probe = build_star_probe([22], source=(19, 15, 0))
    mcx_fields, dotkit_fields = (
        dk.light.fluence(head, probe, 800, engine=engine, properties=properties)
        for engine in (MCX(16_000, backend="opencl"), MonteCarlo(200_000))
    )
    for optode in "S1", "D1":
        for summed_dims in "jk", "ik", "ij":
            a, b = (
                result.field(optode).sum(list(summed_dims)).values
                for result in (mcx_fields, dotkit_fields)
            )
            assert a == pytest.approx(b, abs=0.03 * b.max().item())
    # Fick's law reads 8% high on voxels as coarse as these, and so few photons add their noise.
    assert mcx_fields.readings[0, 1] == pytest.approx(dotkit_fields.readings[0, 1], rel=0.25)
    assert "MCX" not in "".join(capfd.readouterr())


def test_mcx_settings_have_distinct_seeds():
    medium = Medium.from_table(np.ones((4, 4, 4)), [(0.1, 1, 0, 1.4)])
    beams = [
        VoxelBeam.from_positions(medium, np.array([[2, 2, 0]]), np.array([0, 1, 2]), n)
        for n in range(2)
    ]
    settings = [MCX().settings(beam, group) for beam in beams for group in range(2)]
    assert len({result["seed"] for result in settings}) == 4
    assert np.linalg.norm(settings[0]["srcdir"]) == pytest.approx(1, abs=1e-12)


def test_mcx_without_device_raises_solver_error(monkeypatch, tmp_path):
    pytest.importorskip("pmcxcl", reason="needs the extra 'mcx'")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(
        dk.SolverError, match=r"no working device.*no driver or device.*monte_carlo"
    ):
        MCX().device_name()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "no simulator"),
        (
            "import os\ndef gpuinfo(): return [{'name': 'a'}]\ndef run(c): os.kill(os.getpid(), 9)",
            "crashed",
        ),
        (
            "import numpy\ndef gpuinfo(): return [{'name': 'a'}]\n"
            "def run(c): return {'flux': numpy.full((8, 8, 8, 1), numpy.nan)}",
            "no light",
        ),
    ],
)
def test_mcx_worker_failure_raises_solver_error(monkeypatch, tmp_path, source, cause):
    (tmp_path / "pmcx.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(dk.SolverError, match=cause):
        MCX(backend="cuda").device_name()
