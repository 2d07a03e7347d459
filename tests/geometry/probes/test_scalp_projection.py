from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dotkit as dk
from tests.geometry.helpers import is_on_scalp


@settings(max_examples=8)
@given(st.sampled_from(["C3", "Cz", "Oz", "Fpz", "CP6"]), st.floats(0, 360))
def test_wrap_preserves_distances_and_handedness(head, centre, rotation):
    detectors = {"D1": (30, 0, 0), "D2": (0, 25, 0), "D3": (60, 28, 0)}
    pairs = [("S1", "D1"), ("S1", "D2"), ("S2", "D1"), ("S2", "D2"), ("S2", "D3")]
    layout = dk.geometry.Probe({"S1": (0, 0, 0), "S2": (30, 30, 0)}, detectors, pairs, [850])
    probe = dk.geometry.wrap(layout, head, centre, rotation=rotation)
    assert probe.distances.values == pytest.approx(layout.distances.values, abs=0.3)
    s1, d1, d2 = (probe.optodes[name] for name in ("S1", "D1", "D2"))
    assert is_on_scalp(head, probe) and np.cross(d1 - s1, d2 - s1) @ s1 > 0


def test_wrap_homer_layout_preserves_distances(head, data):
    layout = dk.fnirs.read(data / "fnirs/open/motor/homer3_subj2_20130904_FingerTapping.nirs").probe
    probe = dk.geometry.wrap(layout, head, "Cz")
    assert abs(probe.distances - layout.distances).max() < 1
    in_metres = {
        kind: {n: p / 1000 for n, p in getattr(layout, kind).items()}
        for kind in ("sources", "detectors")
    }
    with pytest.raises(dk.InputError, match="metres"):
        dk.geometry.wrap(replace(layout, **in_metres), head)


def wrap_cross(head, centre, **options):
    layout = dk.geometry.Probe(
        {"S1": [0, 0, 0]},
        {"D1": [20, 0, 0], "D2": [0, 20, 0], "D3": [-20, 0, 0], "D4": [0, -20, 0]},
        tuple(("S1", f"D{k}") for k in range(1, 5)),
        (760, 850),
    )
    probe = dk.geometry.wrap(layout, head, centre, **options)
    direction = probe.detectors["D1"] - probe.detectors["D3"]
    return probe, direction / np.linalg.norm(direction)


@pytest.mark.parametrize("centre", ["Fz", "FFCz", "FCz", "FCCz", "Cz", "CPz", "Pz", "Oz"])
def test_wrap_keeps_the_hemispheres_along_the_midline(head, centre):
    probe, x_axis = wrap_cross(head, centre)
    assert x_axis[0] > 0.95
    assert "x axis points to the subject's right" in probe.orientation


@pytest.mark.parametrize("row", ["C5 C3 C1 Cz", "FC5 FC3 FC1 FCz"])
def test_wrap_turns_gradually_from_the_side_to_the_top(head, row):
    corners = [head.landmarks[name] for name in row.split()]
    centres = np.concatenate([np.linspace(*pair, 8) for pair in pairwise(corners)])  # 5 mm apart
    x_axes = np.array([wrap_cross(head, centre)[1] for centre in centres])
    assert np.vecdot(x_axes[1:], x_axes[:-1]).min() > np.cos(np.radians(45))


def test_wrap_reports_the_orientation(head):
    assert (
        "x axis points to the subject's left, and its y axis up"
        in wrap_cross(head, "Fpz")[0].orientation
    )
    assert "x axis points forward, and its y axis to the subject's left" in repr(
        wrap_cross(head, "Cz", rotation=90)[0]
    )
