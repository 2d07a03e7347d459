"""Files that must be refused, quickly and with their cause."""

import struct
import warnings
import zlib
from contextlib import suppress

import h5py
import numpy as np
import pytest

import dotkit as dk
from dotkit.fnirs import read
from tests.fnirs.factories import (
    COLUMNS,
    TIME,
    VALUES,
    build_measurement_list,
    write_nirs_file,
    write_snirf_file,
)


def assert_read_raises(path, message):
    with pytest.raises(dk.InputError, match=message) as caught:
        read(path)
    assert str(caught.value).startswith(str(path))


@pytest.mark.parametrize(
    ("contents", "message"), [(b"", "is empty"), (b"time,S1D1\n0,1\n", "neither SNIRF nor Homer")]
)
def test_read_other_format_raises(tmp_path, contents, message):
    (tmp_path / "run.snirf").write_bytes(contents)
    assert_read_raises(tmp_path / "run.snirf", message)


def test_read_other_hdf5_or_matlab_content_raises(tmp_path):
    assert_read_raises(write_snirf_file(tmp_path, entries=("other",)), "no /nirs group")
    assert_read_raises(write_nirs_file(tmp_path, d=None, SD=None), "no variable d, SD")
    assert_read_raises(tmp_path / "absent.snirf", "no such file")
    assert_read_raises(tmp_path, "is a directory")


@pytest.mark.parametrize("write", [write_snirf_file, write_nirs_file])
@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.99])
def test_read_truncated_file_raises(tmp_path, write, fraction):
    path = write(tmp_path)
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    assert_read_raises(path, "truncated or corrupt")


UNUSABLE = {
    "no signal": {"data1/dataTimeSeries": np.empty((40, 0))},
    "describes 8 of the columns": {"data1/dataTimeSeries": np.ones((40, 9))},
    "40 samples and 39 time stamps": {"data1/time": TIME[1:]},
    "strictly increasing": {"data1/time": TIME % 5},
    "must hold numbers": {"data1/time": ["51:20.5"] * 40},
    "S1D1 more than once": build_measurement_list(COLUMNS[:1], first=2),
    "Column 1 .* no valid source index": build_measurement_list([(1.5, 1, 1)]),
    "wavelength numbers 1, 2, 3": build_measurement_list([(1, 1, 3)]),
    "only frequency-domain data": build_measurement_list(dataType=102),
    "only HRF HbO": build_measurement_list(dataType=99999, dataTypeLabel="HRF HbO"),
    "not a concentration": build_measurement_list(
        COLUMNS[:4], dataTypeLabel="HbO", dataUnit="mM*mm"
    )
    | build_measurement_list(COLUMNS[4:], first=5, dataTypeLabel="HbT"),
    "within modules": build_measurement_list(moduleIndex=1)
    | {"data1/measurementList1/moduleIndex": 2, "probe/useLocalIndex": 1},
}


@pytest.mark.parametrize("message", UNUSABLE)
def test_read_invalid_snirf_raises(tmp_path, message):
    assert_read_raises(write_snirf_file(tmp_path, UNUSABLE[message]), message)


def test_read_invalid_nirs_raises(tmp_path):
    assert_read_raises(
        write_nirs_file(tmp_path, d=VALUES[:, :5]), "what its columns are is unknown"
    )
    assert_read_raises(write_nirs_file(tmp_path, d=np.empty((0, 0))), "no signal")
    assert_read_raises(write_nirs_file(tmp_path, d="text"), "not an array of real numbers")


@pytest.mark.parametrize(
    ("samples", "message"), [(10**12, "the limit is"), (10**7, "the file does not hold")]
)
def test_read_oversized_snirf_raises(tmp_path, samples, message):
    path = write_snirf_file(tmp_path, {"data1/dataTimeSeries": None})
    with h5py.File(path, "r+") as file:
        file.create_dataset("nirs/data1/dataTimeSeries", (samples, 8), float, chunks=(100, 8))
    assert_read_raises(path, message)


def test_read_oversized_nirs_raises(tmp_path):
    path = write_nirs_file(tmp_path, compress=False)
    content = path.read_bytes()
    path.write_bytes(
        content.replace(struct.pack("<II", 40, 8), struct.pack("<II", 2**30, 2**20), 1)
    )
    assert_read_raises(path, "the limit is")
    packed = zlib.compress(struct.pack("<II", 14, 2**32 - 8) + content[136:400])
    path.write_bytes(content[:128] + struct.pack("<II", 15, len(packed)) + packed)
    assert_read_raises(path, "the limit is")
    nested = {}
    for _ in range(30):
        nested = {"inner": nested or 1}
    assert_read_raises(write_nirs_file(tmp_path, nested), "nesting")


@pytest.mark.parametrize("how", ["link", "raw storage", "virtual dataset"])
def test_read_external_link_raises(tmp_path, how):
    other, name = tmp_path / "other.h5", "nirs/data1/dataTimeSeries"
    with h5py.File(other, "w") as file:
        file["values"] = VALUES
    path = write_snirf_file(tmp_path, {"data1/dataTimeSeries": None})
    with h5py.File(path, "r+") as file:
        if how == "link":
            file[name] = h5py.ExternalLink(other, "values")
        elif how == "raw storage":
            file.create_dataset(name, VALUES.shape, float, external=[(other, 0, VALUES.nbytes)])
        else:
            layout = h5py.VirtualLayout(VALUES.shape, float)
            layout[:] = h5py.VirtualSource(other, "values", VALUES.shape)
            file.create_virtual_dataset(name, layout)
    assert_read_raises(path, "points to another file")


@pytest.mark.parametrize("damage", ["endless heap", "huge string", "not a string"])
def test_read_corrupt_string_heap_raises(tmp_path, damage):
    path = write_snirf_file(tmp_path)
    with h5py.File(path) as file:
        reference = file["nirs/metaDataTags/LengthUnit"].id.get_offset()
    content = bytearray(path.read_bytes())
    if damage == "endless heap":
        first_object = content.index(b"GCOL") + 16
        content[first_object : first_object + 16] = bytes(16)
    elif damage == "huge string":
        content[reference + 3] = 0xF0
    else:
        content = content.replace(b"\x19\x01\x01\x00\x10", b"\x19\x07\x01\x00\x10")
    path.write_bytes(content)
    assert_read_raises(path, "truncated or corrupt")


def generate_corrupt_copies(path, count, seed=0):
    content, rng = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(seed)
    # Most of a small HDF5 file is padding, where damage does nothing.
    used = np.flatnonzero(np.convolve(content != 0, np.ones(3), "same"))
    for _ in range(count):
        copy = content.copy()
        indices = rng.choice(used, rng.integers(1, 6))
        copy[indices] = rng.integers(0, 256, len(indices))
        path.write_bytes(copy.tobytes())
        yield path


@pytest.mark.parametrize(
    "write",
    [
        write_snirf_file,
        write_nirs_file,
        lambda directory: write_nirs_file(directory, compress=False),
    ],
    ids=["snirf", "v7", "v6"],
)
def test_read_corrupt_copies_raise_only_input_error(tmp_path, write):
    opened = 0
    for path in generate_corrupt_copies(write(tmp_path), 150):
        with warnings.catch_warnings(action="ignore"), suppress(dk.InputError):
            opened += dk.fnirs.summary(read(path))["samples"] > 1
    assert opened < 150
