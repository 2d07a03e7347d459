"""Kinds of data, and several blocks or runs, in synthetic SNIRF files."""

import numpy as np
import pytest

import dotkit as dk
from dotkit.fnirs import read
from tests.fnirs import factories
from tests.fnirs.factories import (
    COLUMNS,
    LIST,
    TIME,
    VALUES,
    assert_matches_factory,
    build_measurement_list,
    read_with_warning,
    write_snirf_file,
)


def build_haemoglobin_fields(scale=1.0, block="data1", first=1, **fields):
    pairs = [(s, d, 0) for s, d, _ in COLUMNS[:4]]
    fields |= {"dataType": 99999}
    return {
        f"{block}/dataTimeSeries": VALUES * scale,
        f"{block}/time": TIME,
        **build_measurement_list(pairs, block, first, dataTypeLabel="HbO", **fields),
        **build_measurement_list(pairs, block, first + 4, dataTypeLabel="HbR", **fields),
    }


def test_read_optical_density_is_unchanged(tmp_path):
    path = write_snirf_file(tmp_path, build_measurement_list(dataType=99999, dataTypeLabel="dOD"))
    recording = read(path, optical_density_base="e")
    assert recording.kind == "optical_density"
    clean = dk.fnirs.preprocess(recording, band=None, short_distance=None)
    np.testing.assert_array_equal(clean.data, factories.EXPECTED)


@pytest.mark.parametrize(("unit", "scale"), [("µM", 1), ("mol/L", 1e-6), ("mM", 1e-3)])
def test_read_haemoglobin_converts_to_micromolar(tmp_path, unit, scale):
    recording = read(write_snirf_file(tmp_path, build_haemoglobin_fields(scale, dataUnit=unit)))
    assert (recording.kind, list(recording.data.chromo)) == ("haemoglobin", ["HbO", "HbR"])
    np.testing.assert_allclose(recording.data, factories.EXPECTED)


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_read_haemoglobin_infers_missing_unit(tmp_path, scale):
    recording = read_with_warning(
        write_snirf_file(tmp_path, build_haemoglobin_fields(scale)), "concentration_unit="
    )
    np.testing.assert_allclose(recording.data, factories.EXPECTED)


@pytest.mark.parametrize(
    "changes",
    [
        build_haemoglobin_fields(2, "data0", dataUnit="uM"),
        build_haemoglobin_fields(first=9, dataUnit="uM")
        | {"data1/dataTimeSeries": np.c_[VALUES, 2 * VALUES]},
    ],
    ids=["two blocks", "one block"],
)
def test_read_defaults_to_least_processed_kind(tmp_path, changes):
    path = write_snirf_file(tmp_path, changes)
    assert_matches_factory(read(path))
    np.testing.assert_allclose(read(path, kind="haemoglobin").data, 2 * factories.EXPECTED)
    with pytest.raises(dk.InputError, match="holds no optical_density"):
        read(path, kind="optical_density")


def test_read_moments_are_not_intensities(tmp_path):
    changes = {
        "probe/momentOrders": [1, 0],
        "data1/dataTimeSeries": np.c_[-VALUES, VALUES],
        **build_measurement_list(dataType=301, dataTypeIndex=1),
        **build_measurement_list(first=9, dataType=301, dataTypeIndex=2),
    }
    recording = read(write_snirf_file(tmp_path, changes))
    np.testing.assert_array_equal(recording.data.sel(moment=0), factories.EXPECTED)
    with pytest.raises(dk.InputError, match="time-domain moments"):
        dk.fnirs.preprocess(recording)


def test_read_runs_returns_every_run(tmp_path):
    later = {"data2/dataTimeSeries": 2 * VALUES, "data2/time": TIME + 20}
    path = write_snirf_file(
        tmp_path, later | build_measurement_list(block="data2"), entries=("nirs1", "nirs2")
    )
    with pytest.raises(dk.InputError, match=r"holds 4 runs.*run="):
        read(path)
    assert_matches_factory(read(path, run=1))
    np.testing.assert_allclose(read(path, run=2).data, 2 * factories.EXPECTED)
    assert [run.data.time[0] for run in dk.fnirs.read_runs(path)] == [0, 20, 0, 20]
    with pytest.raises(dk.InputError, match=r"run must be one of .* got 5"):
        read(path, run=5)


def test_read_merges_blocks_with_equal_times(tmp_path):
    changes = {"data2/time": TIME}
    for block, part in (("data1", slice(4)), ("data2", slice(4, 8))):
        changes |= {f"{block}/dataTimeSeries": VALUES[:, part]}
        changes |= build_measurement_list(COLUMNS[part], block)
    assert_matches_factory(read(write_snirf_file(tmp_path, changes, without=LIST)))
