from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.spatial import KDTree

import dotkit as dk
from dotkit.geometry.volume.affine import apply_affine
from dotkit.light import Diffusion, fluence, forward, sensitivity, tissue_properties
from dotkit.light.diffusion.finite_volume import Discretisation


@pytest.fixture(scope="module")
def probe(head):
    return dk.geometry.grid(head, rows=3, columns=4, wavelengths=(690, 830))


@pytest.fixture(autouse=True)
def disable_cache(monkeypatch):
    """The shared cache outlives the code under test."""
    monkeypatch.setattr(forward, "load_or_compute", lambda name, inputs, compute: compute())


def test_sensitivity_has_labels_and_round_trips(head, probe, tmp_path):
    result = sensitivity(head, probe)
    assert result.dims == ("wavelength", "channel", "vertex")
    assert result.units == "mm"
    assert list(result.channel.values) == probe.channels
    assert list(zip(result.source.values, result.detector.values, strict=True)) == list(probe.pairs)
    dk.save(result, tmp_path / "sensitivity.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "sensitivity.nc"), result)


def test_sensitivity_predicts_the_effect_of_absorption_in_each_tissue(head, probe):
    probe, engine = replace(probe, wavelengths=[830]), Diffusion(1, 1e-4)
    probe = replace(probe, pairs=probe.pairs[:1])
    properties = tissue_properties([830])
    paths = sensitivity(head, probe, on="tissue", engine=engine).squeeze()

    def compute_optical_density(tissue, change):
        changed = properties.assign(mua=properties.mua + change * (properties.tissue == tissue))
        return -np.log(fluence(head, probe, 830, engine=engine, properties=changed).readings[0, 1])

    for tissue in ("scalp", "grey"):
        slope = (
            compute_optical_density(tissue, 5e-4) - compute_optical_density(tissue, -5e-4)
        ) / 1e-3
        assert slope == pytest.approx(float(paths.sel(tissue=tissue)), rel=0.005)


def test_sensitivity_on_cortex_sums_nearest_grey_voxels(head, probe):
    result = sensitivity(head, probe).sel(wavelength=830, channel="S1D1")
    fields = fluence(head, probe, 830)
    detected = fields.readings[0, fields.optodes.names.index("D1")] * 1.37**2
    voxels = (fields.field("S1") * fields.field("D1")).values / detected
    grey = (head.labels == 4) & (voxels > 0)
    nearest_vertices = KDTree(head.cortex.vertices).query(
        apply_affine(head.affine, np.argwhere(grey))
    )[1]
    expected = np.bincount(nearest_vertices, voxels[grey], len(head.cortex.vertices))
    assert float(result.sum()) == pytest.approx(expected.sum(), rel=0.01)
    np.testing.assert_allclose(result, expected[result.vertex], atol=0.01 * expected.max())


def test_sensitivity_has_no_holes_and_excludes_medial_wall(head):
    probe = dk.geometry.grid(head, "Cz", rows=3, columns=3, wavelengths=[800])
    thresholded, full = sensitivity(head, probe), sensitivity(head, probe, threshold=0)
    assert not head.cortex.medial_wall[full.vertex].any()
    assert (thresholded >= 0).all()
    assert (thresholded.max("channel") > 0).all()
    np.testing.assert_allclose(thresholded.sum("vertex"), full.sum("vertex"), rtol=0.01)
    depths = np.linalg.norm(head.cortex.vertices - head.landmarks["Cz"], axis=1)
    assert set(np.flatnonzero(depths < 33)) <= set(thresholded.vertex.values)


def test_sensitivity_of_short_channels_to_cortex_is_small(head, probe):
    paths = sensitivity(head, probe).sum("vertex").mean("wavelength")
    short = probe.distances < 10
    assert paths[short].max() < 0.1 * paths[~short].median()


def test_sensitivity_is_reciprocal(head, probe):
    pairs = [pair[::-1] for pair in probe.pairs]
    swapped = replace(probe, sources=probe.detectors, detectors=probe.sources, pairs=pairs)
    original, reversed_result = (sensitivity(head, variant).values for variant in (probe, swapped))
    np.testing.assert_allclose(reversed_result, original, atol=1e-4 * original.max())


def test_sensitivity_is_independent_of_thread_count(head, probe, monkeypatch):
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("DOTKIT_THREADS", threads)
        results.append(sensitivity(head, probe))
    xr.testing.assert_identical(*results)


def test_fluence_memory_budget_limits_concurrency_only(head, monkeypatch):
    probe = dk.geometry.grid(head, "Pz", rows=6, columns=6, spacing=15, short_distance=None)
    expected, workspace_ids, solve = fluence(head, probe, 850).readings, set(), Discretisation.solve

    def record_workspace(problem, group, workspace):
        workspace_ids.add(id(workspace))
        return solve(problem, group, workspace)

    monkeypatch.setenv("DOTKIT_THREADS", "8")
    monkeypatch.setattr("dotkit.light.diffusion.finite_volume.MAX_WORKSPACE_BYTES", 1)
    monkeypatch.setattr(Discretisation, "solve", record_workspace)
    np.testing.assert_array_equal(fluence(head, probe, 850).readings, expected)
    assert len(workspace_ids) <= 2


def test_sensitivity_cache_key_covers_every_input(head, probe, monkeypatch, tmp_path):
    monkeypatch.undo()
    monkeypatch.setenv("DOTKIT_CACHE", str(tmp_path))
    probe = replace(probe, pairs=probe.pairs[:1], wavelengths=[800])
    properties = tissue_properties([800])
    calls = [
        lambda: sensitivity(head, probe),
        lambda: sensitivity(head, replace(probe, wavelengths=[690])),
        lambda: sensitivity(head, replace(probe, sources={"S1": probe.sources["S2"]})),
        lambda: sensitivity(head, probe, properties=properties.assign(mua=2 * properties.mua)),
        lambda: sensitivity(head, probe, engine=Diffusion(tolerance=1e-3)),
        lambda: sensitivity(head, probe, threshold=0.1),
        lambda: sensitivity(replace(head, labels=np.minimum(head.labels, 4)), probe),
    ]
    first = [call() for call in calls]
    assert len(list(tmp_path.glob("sensitivity-*"))) == len(calls)
    monkeypatch.delattr(Diffusion, "fluence")
    xr.testing.assert_identical(calls[0](), first[0])


def test_sensitivity_channel_without_light_warns_and_is_zero(head):
    sites = head.landmarks
    detectors = {"D1": sites["AFz"], "D2": sites["Oz"]}
    probe = dk.geometry.Probe({"S1": sites["Fpz"]}, detectors, [("S1", "D1"), ("S1", "D2")], [850])
    with pytest.warns(dk.DataWarning, match="No measurable light passes along S1D2"):
        both = sensitivity(head, probe).sum("vertex").values[0]
    alone = sensitivity(head, replace(probe, pairs=probe.pairs[:1])).sum().item()
    np.testing.assert_allclose(both, [alone, 0], rtol=0.005)


@pytest.mark.parametrize("shift", [(10, 0, 0), (np.nan, 0, 0)])
def test_sensitivity_unregistered_probe_raises(head, probe, shift):
    shifted = replace(probe, sources={name: xyz + shift for name, xyz in probe.sources.items()})
    with pytest.raises(dk.InputError, match=r"S1.*Register it first"):
        sensitivity(head, shifted)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda p: p.assign(mua=-p.mua), "mua of scalp must be .*, got -0.0"),
        (lambda p: p.assign(musp=1000 * p.musp), "in 1/mm"),
        (lambda p: p.assign(n=np.nan * p.n), "n of scalp must be .*, got nan"),
        (lambda p: p.drop_sel(tissue="csf"), "csf has no optical properties"),
        (lambda p: p.sel(wavelength=[690]), "no values at 830 nm"),
        (lambda p: p.drop_vars("musp"), "must be a Dataset"),
    ],
)
def test_sensitivity_invalid_properties_raise(head, probe, corrupt, message):
    with pytest.raises(dk.InputError, match=message):
        sensitivity(head, probe, properties=corrupt(tissue_properties(probe.wavelengths)))


def test_sensitivity_invalid_options_raise(head, probe):
    without_csf = replace(head, tissues={k: v for k, v in head.tissues.items() if v != "csf"})
    for call, message in [
        (lambda: sensitivity(head, probe, on="brain"), "must be one of"),
        (lambda: sensitivity(head, probe, engine="fem"), "must be one of"),
        (lambda: sensitivity(head, probe, threshold=5), "below 1"),
        (lambda: sensitivity(head, replace(probe, pairs=())), "channels, got 0"),
        (lambda: sensitivity(head, replace(probe, wavelengths=())), "at least one wavelength"),
        (lambda: sensitivity(without_csf, probe), "label is not one of its tissues"),
        (lambda: sensitivity(replace(head, labels=0 * head.labels), probe), "does not touch"),
        (lambda: Diffusion(0), "above 0"),
    ]:
        with pytest.raises(dk.InputError, match=message):
            call()
