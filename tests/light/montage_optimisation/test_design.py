"""The optimal montage."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dotkit as dk
from dotkit.light.montage_optimisation import milp


def search_exhaustively(gains, channel_mask, conflict_mask, counts, partners):
    max_gain = None
    for selected in combinations(range(len(gains)), sum(counts)):
        if conflict_mask[np.ix_(selected, selected)].sum() > len(selected):
            continue
        for sources in combinations(selected, counts[0]):
            block = np.ix_(sources, [index for index in selected if index not in sources])
            if (
                channel_mask[block].sum(axis=1).min() >= partners
                and channel_mask[block].any(axis=0).all()
            ):
                max_gain = max(max_gain or 0, gains[block].sum())
    return max_gain


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 2), st.integers(2, 3), st.integers(1, 2))
def test_solve_placement_without_annealing_matches_exhaustive_search(
    seed, sources, detectors, partners
):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 55, (11, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    channel_mask, gains = (distances >= 18) & (distances <= 38), rng.random(distances.shape)
    problem = (
        (gains + gains.T) * channel_mask,
        channel_mask,
        distances < 14,
        (sources, detectors),
        partners,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(milp, "anneal_placements", lambda *_: [])
        if (max_gain := search_exhaustively(*problem)) is None:
            with pytest.raises(dk.InputError, match="No montage"):
                milp.solve_placement(*problem, 30)
        else:
            assert milp.solve_placement(*problem, 30)[2:] == pytest.approx(
                (max_gain, max_gain), rel=1e-5
            )


def compute_target_sensitivity(head, probe, target):
    sensitivity = dk.light.sensitivity(head, probe, threshold=0).reindex(
        vertex=target, fill_value=0
    )
    return sensitivity.sum("vertex").mean("wavelength")


def test_optimal_montage_matches_exhaustive_search(head):
    names = ["C4", "C2", "C6", "FC4", "CP4", "FCC4h", "FCC6h", "CCP4h", "CCP6h", "C4h", "C6h"]
    target = dk.geometry.vertices_near(head, "C4")
    options = {"distances": (20, 42), "spacing": 19, "wavelengths": [850]}
    design = dk.light.optimal_montage(
        head, target, sources=2, detectors=3, candidates=names, **options
    )

    points = np.array([head.landmarks[name] for name in names])
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    channel_mask, gains = (distances >= 20) & (distances <= 42), np.zeros(distances.shape)
    ends = ({f"{letter}{n}": xyz for n, xyz in enumerate(points)} for letter in "SD")
    all_pairs_probe = dk.geometry.Probe(
        *ends, [(f"S{s}", f"D{d}") for s, d in np.argwhere(channel_mask)], [850]
    )
    gains[channel_mask] = compute_target_sensitivity(head, all_pairs_probe, target)
    assert design.optimal
    assert design.sensitivity == pytest.approx(
        search_exhaustively(gains, channel_mask, distances < 19, (2, 3), 1), rel=2e-3
    )


def test_optimal_montage_exceeds_double_density(head):
    target = dk.geometry.vertices_near(head, (38, -22, 58), 12)
    reference = compute_target_sensitivity(
        head, dk.geometry.double_density(head, wavelengths=[830]), target
    ).sum()
    design = dk.light.optimal_montage(
        head, target, sources=8, detectors=10, distances=(15, 33.5), wavelengths=[830], seconds=0.5
    )
    assert compute_target_sensitivity(head, design.probe, target).sum() == pytest.approx(
        design.sensitivity, rel=2e-3
    )
    assert design.bound >= design.sensitivity > 1.1 * reference
    points = np.array(list(design.probe.optodes.values()))
    assert np.sort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1].min() >= 15
    assert len({name for pair in design.probe.pairs for name in pair}) == 18


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": []}, "target must be"),
        ({"target": [10**6]}, "target must be"),
        ({"distances": (0.015, 0.04)}, "5 to 80 mm"),
        ({"sources": 0}, "integers"),
        ({"candidates": ["C3", "Cz", "C4"], "sources": 1, "detectors": 1}, "No channel"),
    ],
)
def test_optimal_montage_invalid_options_raise(head, options, cause):
    with pytest.raises(dk.InputError, match=cause):
        dk.light.optimal_montage(head, **{"target": [100]} | options)
