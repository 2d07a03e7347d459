import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import set_metadata

names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)


def build_result(labels=("tap", "répos")):
    values = np.arange(len(labels) * 3.0).reshape(-1, 3)
    time = xr.Variable("time", [-1.0, 0, 1], {"units": "s"})
    array = xr.DataArray(values, {"trial_type": list(labels), "time": time})
    array = set_metadata(array, "concentration", units="µM")
    dataset = xr.Dataset({"concentration": array, "good": array > 2})
    return add_provenance(
        dataset, "result", window=(-8, 22), calibrate=True, order=None, omega=np.float32(0.5)
    )


@given(st.lists(names, min_size=1, max_size=4, unique=True))
def test_save_dataset_round_trip(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("é space") / "result.nc"
    dk.save(build_result(labels), path)
    xr.testing.assert_identical(dk.load(path), build_result(labels))


@pytest.mark.parametrize("name", [None, "concentration"])
def test_save_data_array_round_trip(tmp_path, name):
    array = build_result().concentration.rename(name)
    array.name = name
    dk.save(array, tmp_path / "array.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "array.nc"), array)


def test_save_existing_file_requires_overwrite(tmp_path):
    path = tmp_path / "result.nc"
    path.write_text("mine")
    with pytest.raises(dk.InputError, match="exists already"):
        dk.save(build_result(), path)
    assert path.read_text() == "mine"
    dk.save(build_result(), path, overwrite=True)
    assert "concentration" in dk.load(path)


def test_save_python_objects_raises_and_leaves_nothing(tmp_path):
    array = xr.DataArray(np.array([1, "a", {}], object), name="mixed")
    with pytest.raises(dk.InputError, match="Python objects in 'mixed'"):
        dk.save(array, tmp_path / "new" / "result.nc")
    assert not list(tmp_path.iterdir())


ARRAY = xr.DataArray([[1.0, 2.0]], {"trial_type": ["Tapping/Left"], "time": [0.0, 1.0]})
DATES = np.array(["2024-05-01T10:00:00.5", "NaT"], "M8[ns]")
UNUSUAL_OBJECTS = {
    "attributes": ARRAY.assign_attrs(
        flag=True, none=None, nested={"a": (1, [2.5]), 3: "b"}, one=["x"], empty=[], mixed=[1, "a"]
    ),
    "matrix attribute": ARRAY.to_dataset(name="a").assign_attrs(affine=np.eye(4)),
    "reserved attributes": ARRAY.assign_attrs(scale_factor=2.0, missing_value=1.0, _FillValue=2.0),
    "stacked": ARRAY.stack(row=ARRAY.dims),
    "one level": ARRAY.stack(row=["time"]),
    "slash": ARRAY.to_dataset("trial_type"),
    "slash in array name": ARRAY.rename("HbO/HbR"),
    "numeric names": ARRAY.to_dataset("time"),
    "space in coordinate": ARRAY.assign_coords({"onset time": ("time", [3, 4])}),
    "dates": ARRAY.assign_coords(time=DATES[0] + np.arange(2), date=("time", DATES)),
    "durations": ARRAY.assign_coords(delay=("time", np.array([1, 1500], "m8[ms]"))),
    "complex": ARRAY * 1j,
    "half precision": ARRAY.astype("f2"),
    "scalar": xr.DataArray(3),
    "empty": ARRAY.isel(time=[]),
    "lazy": ARRAY.chunk(time=1),
}


@pytest.mark.parametrize("name", UNUSUAL_OBJECTS)
def test_save_unusual_object_loads_back_identical(tmp_path, name):
    original = UNUSUAL_OBJECTS[name]
    before = original.copy(deep=True)
    dk.save(original, tmp_path / "result.nc")
    xr.testing.assert_identical(dk.load(tmp_path / "result.nc"), before)
    xr.testing.assert_identical(original, before)


@pytest.mark.parametrize("whole_chunk", [False, True])
def test_load_zeroed_values_raises(tmp_path, whole_chunk):
    dk.save(xr.DataArray(np.arange(1.0, 10_001), name="values"), path := tmp_path / "result.nc")
    with h5py.File(path) as file:
        chunk = file["values"].id.get_chunk_info(0)
    start, size = (0, chunk.size) if whole_chunk else (4000, 8)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + start)
        file.write(bytes(size))
    with pytest.raises(dk.InputError, match="corrupt"):
        dk.load(path)


def test_load_stored_results_of_released_versions_is_complete(data, tmp_path):
    paths = sorted((data / "stored").rglob("*.nc"))
    assert len(paths) >= 9
    for index, path in enumerate(paths):
        loaded = dk.load(path)
        with h5py.File(path) as file:
            array_name = file.attrs.get("dotkit_array")
            variables = (loaded.to_dataset(name=array_name) if array_name else loaded).variables
            for name, stored in file.items():
                if b"not a netCDF variable" in bytes(stored.attrs.get("NAME", b"")):
                    continue
                is_text = h5py.check_string_dtype(stored.dtype)
                np.testing.assert_array_equal(
                    variables[name].values, (stored.asstr() if is_text else stored)[()], name
                )
                assert get_attribute_names(stored) <= set(variables[name].attrs), name
            assert array_name or get_attribute_names(file) <= set(loaded.attrs)
        dk.save(loaded, tmp_path / f"{index}.nc")
        xr.testing.assert_identical(dk.load(tmp_path / f"{index}.nc"), loaded)


def get_attribute_names(node):
    structural = {"coordinates", "dtype", "dotkit_format", "dotkit_array"}
    hdf5 = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"}
    return {name for name in node.attrs if name[0] != "_"} - structural - hdf5


def test_load_newer_foreign_or_truncated_file_raises(tmp_path):
    path = tmp_path / "result.nc"
    dk.save(build_result(), path)
    with h5py.File(path, "a") as file:
        assert file.attrs["dotkit_format"] == 1
        file.attrs["dotkit_format"] = 2
    with pytest.raises(dk.InputError, match="Upgrade dotkit"):
        dk.load(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(dk.InputError, match=r"result\.nc.*corrupt"):
        dk.load(path)
    build_result().drop_attrs().to_netcdf(path, engine="h5netcdf")
    with pytest.raises(dk.InputError, match="did not save"):
        dk.load(path)


@pytest.mark.parametrize("band", [[0.01, 0.1], [None, 0.5]])
def test_save_native_attributes_round_trip(tmp_path, band):
    attrs = {"band": band, "history": "read()\nband_pass()", "simulated": True, "glm": {"a": [1]}}
    array = xr.DataArray([1.0, 2.0], dims="time", name="density", attrs=attrs)
    for original in (array, array.to_dataset().assign_attrs(attrs)):
        dk.save(original, tmp_path / "result.nc", overwrite=True)
        assert dk.load(tmp_path / "result.nc").identical(original)
