from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.sparse.csgraph import connected_components

import dotkit as dk
from dotkit import validation


def test_seeds_default_counts_are_distinct_and_ordered_by_depth(bench):
    seeds = validation.seeds(bench)
    assert len(set(seeds.values)) == 250
    layers = seeds.depth.groupby("layer")
    assert layers.count().to_series().to_dict() == {"superficial": 100, "middle": 100, "deep": 50}
    assert layers.max().sel(layer="superficial") <= layers.min().sel(layer="middle")
    assert layers.max().sel(layer="middle") <= layers.min().sel(layer="deep")


def test_generator_is_connected_with_size_of_hexagonal_disc(bench):
    vertex = int(validation.seeds(bench, {"superficial": 1})[0])
    disc = validation.generator(bench, vertex, 3)
    irregular = validation.generator(bench, vertex, 3, shape="irregular")
    assert 30 <= len(disc) == len(irregular) <= 37
    assert set(disc) != set(irregular)
    assert connected_components(bench.cortex.adjacency[irregular][:, irregular])[0] == 1
    with pytest.raises(dk.InputError, match="outside the field of view"):
        validation.generator(bench, 0, 3)


def test_simulate_snr_matches_equation_13(bench):
    region = validation.generator(bench, int(validation.seeds(bench, {"middle": 1})[0]), 5)
    simulation = validation.simulate(bench, region, [2, 5], seed=3)
    absorption = dk.spectra.mix(simulation.concentration, simulation.wavelength.values)
    clean = xr.dot(bench.true_sensitivity.sel(vertex=region), absorption, dim="vertex")
    baseline_sd = (
        (simulation.data - clean).sel(time=slice(None, 0)).std("time", ddof=1).mean("channel")
    )
    np.testing.assert_allclose(abs(clean).max(["channel", "time"]) / baseline_sd, [2, 5])
    assert simulation.data.sizes == {"wavelength": 2, "channel": 42, "time": 241}
    assert not np.allclose(bench.true_sensitivity, bench.sensitivity, rtol=0.05)


def test_build_bench_uses_valid_rest_and_rejects_invalid_rest(head):
    rest = dk.fnirs.example()
    probe = dk.geometry.register(rest.probe, head)
    bench = validation.build_bench(head, probe, rest=rest)
    assert list(bench.sensitivity.channel) == list(dk.fnirs.preprocess(rest).data.channel)
    with pytest.raises(dk.InputError, match="too short"):
        validation.build_bench(head, probe, rest=replace(rest, data=rest.data[..., :2000]))
    with pytest.raises(dk.InputError, match="other channels"):
        validation.build_bench(head, rest=rest)
