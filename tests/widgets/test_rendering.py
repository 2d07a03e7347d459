import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

import dotkit as dk
import dotkit_widgets as dw
from dotkit_widgets.drawing.probe_projection import project_probe
from dotkit_widgets.drawing.surface_rasteriser import SurfaceRenderer


def test_surface_renderer_draws_sphere_as_disc_of_front_faces():
    points = np.random.default_rng(0).normal(size=(3000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    faces = ConvexHull(points).simplices
    inward = np.linalg.det(points[faces]) < 0
    faces[inward] = faces[inward, ::-1]
    renderer = SurfaceRenderer(dk.geometry.Surface(points, faces), "left", pixels=210)

    def render_redness(values):
        image = renderer.render_map(xr.DataArray(values, dims="vertex"), dw.Scale(-1, 1), 0)
        return image[..., 0].astype(int) - image[..., 2]

    near = render_redness(-np.sign(points[:, 0]))
    assert (near > 0).sum() == pytest.approx(np.pi * 100**2, rel=0.02)
    # From the left, the nose points to the image's left.
    assert render_redness(points[:, 1])[105, 30] > 0 > render_redness(points[:, 1])[105, 180]
    assert render_redness(points[:, 2])[30, 105] > 0


def test_project_probe_preserves_distances_and_orientation_in_any_frame(head):
    probe = dk.geometry.grid(head, "C3", rows=3, columns=4, short_distance=None)
    rotation = Rotation.random(rng=0).as_matrix()
    points = {"sources": probe.sources, "detectors": probe.detectors, "landmarks": head.landmarks}
    moved = {
        kind: {k: rotation @ v + 50 for k, v in positions.items()}
        for kind, positions in points.items()
    }
    flat = project_probe(replace(probe, **moved))
    lengths = [np.linalg.norm(flat[s] - flat[d]) for s, d in probe.pairs]
    np.testing.assert_allclose(lengths, probe.distances, rtol=0.12)
    (_, forward, height), (across, up) = (np.array([*p.values()]).T for p in (probe.optodes, flat))
    # From the left, the nose points to the image's left.
    assert np.corrcoef(forward, across)[0, 1] < -0.9 and np.corrcoef(height, up)[0, 1] > 0.8


def test_scale_levels_span_palette_and_apply_threshold():
    values = np.array([-9, -2, -0.3, np.nan, 0.3, 2])
    assert dw.Scale(-2, 2).levels(values, 0.2).tolist() == [1, 1, 0, 0, 0, 255]


def test_reconstruction_report_is_self_contained_and_escapes_names():
    recording = dk.fnirs.example()
    events = recording.events.assign(trial_type="<script>")
    prepared = dk.workflow.prepare(replace(recording, name="<img src=x>", events=events))
    image = dk.workflow.reconstruct(prepared, "minimum_norm")
    page = dw.reports.reconstruction_report(prepared, image)
    assert not any(text in page for text in ("<script", "<img src=x", "http:", "https:"))
    assert "&lt;script&gt;" in page and "simulated data" in page
    assert all(channel in page for channel in prepared.preprocessed.dropped["channel"])


def test_reports_import_no_dashboard_library():
    code = (
        "import sys, dotkit_widgets as dw; dw.reports.reconstruction_report; dw.dashboard_names();"
        "assert not {'panel', 'bokeh', 'pyvista'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_channel_maps_separates_markers_of_crossing_channels():
    sources = {"S1": (0, 0, 0), "S2": (20, 0, 0)}
    detectors = {"D1": (20, 20, 0), "D2": (0, 20, 0)}
    probe = dk.geometry.Probe(sources, detectors, [("S1", "D1"), ("S2", "D2")], [800])
    values = xr.DataArray([3.0, -1.0], {"channel": list(probe.channels)})
    figure = dw.figures.channel_maps(probe, {"both": values, "neither": values * np.nan})
    both, neither = (axes.collections[0].get_offsets() for axes in figure.axes[:2])
    assert np.linalg.norm(both[0] - both[1]) > 4 and not len(neither)


def test_registration_figure_accepts_a_probe_without_landmark_residuals(head):
    probe = dk.geometry.register(dk.fnirs.example().probe, head)
    [dim] = probe.registration["landmark_residual"].dims
    probe = replace(probe, registration=probe.registration.isel({dim: []}))
    _, landmarks, optodes = dw.figures.registration(head, probe).axes
    assert not landmarks.patches
    assert sum(bar.get_height() for bar in optodes.patches) == len(probe.optodes)
