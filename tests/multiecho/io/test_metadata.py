"""NIfTI header fields and BIDS metadata, from the source files to the derivatives."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dotkit as dk
from dotkit import multiecho as me
from dotkit.multiecho.io.bids import get_output_subdirectory

ECHO_TIMES, VOLUME_COUNT = [0.012, 0.028, 0.044], 6
AFFINE = np.diag([3.0, 3, 3, 1])


def write_run(directory, step=2.0, units=("mm", "sec"), affine=AFFINE, header=(), **fields):
    paths = [directory / f"sub-01_task-rest_echo-{number}_bold.nii" for number in (1, 2, 3)]
    for path, echo_time in zip(paths, ECHO_TIMES, strict=True):
        values = np.full((6, 6, 6, VOLUME_COUNT), 1000 * np.exp(-echo_time / 0.04), "f4")
        image = nib.Nifti1Image(values, affine)
        image.header["pixdim"][4] = step
        image.header.set_xyzt_units(*units)
        for key, value in dict(header).items():
            image.header[key] = value
        nib.save(image, path)
        path.with_suffix(".json").write_text(json.dumps({"EchoTime": echo_time, **fields}))
    return paths


def write_combined(paths, directory):
    me.write_derivatives(me.denoise(me.read(paths), fit_only=True), directory)
    stem = directory / "sub-01_task-rest_desc-optcom_bold"
    return nib.load(f"{stem}.nii.gz"), json.loads(Path(f"{stem}.json").read_text())


@pytest.mark.parametrize(
    ("step", "unit", "expected"),
    [(2, "sec", 2), (800, "msec", 0.8), (2e6, "usec", 2), (1.5, "unknown", 1.5), (1, "sec", 1)],
)
def test_read_converts_the_header_time_unit(tmp_path, step, unit, expected):
    assert me.read(write_run(tmp_path, step, ("mm", unit))).time[1] == expected


@pytest.mark.parametrize(("step", "unit"), [(0, "sec"), (1, "unknown"), (2, "hz"), (2, "msec")])
def test_read_without_a_valid_repetition_time_raises(tmp_path, step, unit):
    paths = write_run(tmp_path, step, ("mm", unit))
    with pytest.raises(dk.InputError, match=r"repetition time.*repetition_time="):
        me.read(paths)
    assert me.read(paths, repetition_time=1.2).time[1] == 1.2


def test_read_keeps_the_spatial_unit_and_time_offset(tmp_path):
    in_metres = np.diag([0.003, 0.003, 0.003, 1])
    paths = write_run(tmp_path, 2, ("meter", "sec"), in_metres, {"toffset": 0.5})
    assert_allclose(me.read(paths).time[:2], [0.5, 2.5])
    image, _ = write_combined(paths, tmp_path / "out")
    assert_allclose(image.affine, AFFINE, rtol=1e-6)
    assert image.header.get_xyzt_units() == ("mm", "sec") and image.header["toffset"] == 0.5


def test_read_takes_the_space_from_the_qform_without_an_sform(tmp_path):
    paths = write_run(tmp_path, header={"sform_code": 0, "qform_code": 4})
    assert write_combined(paths, tmp_path / "out")[0].header["sform_code"] == 4


def test_write_derivatives_keeps_volume_timing(tmp_path):
    onsets = [0, 2, 7, 9, 14, 16]
    paths = write_run(tmp_path, VolumeTiming=onsets, AcquisitionDuration=1.8)
    assert list(me.read(paths).time) == onsets
    fields = write_combined(paths, tmp_path / "out")[1]
    assert fields["VolumeTiming"] == onsets and fields["AcquisitionDuration"] == 1.8
    assert "RepetitionTime" not in fields
    with pytest.raises(dk.InputError, match="VolumeTiming must list 6 increasing"):
        me.read(write_run(tmp_path, VolumeTiming=onsets[1:]))


def test_write_derivatives_keeps_the_source_timing(tmp_path):
    source = {"StartTime": 0.97, "SliceTimingCorrected": True, "SliceTiming": [0, 1] * 3}
    paths = write_run(tmp_path, RepetitionTime=2, SkullStripped=False, **source)
    fields = write_combined(paths, tmp_path / "out")[1]
    expected = source | {"RepetitionTime": 2, "TaskName": "rest", "SkullStripped": True}
    assert {key: fields[key] for key in expected} == expected and "EchoTime" not in fields


def test_get_output_subdirectory_follows_the_entities():
    source = Path("fmriprep/sub-01/ses-a/func")
    path = source / "sub-01_ses-a_task-rest_echo-1_bold.nii"
    assert get_output_subdirectory(path, source) == Path("sub-01/ses-a/func")
    assert get_output_subdirectory(source / "a" / "x_echo-1_bold.nii", source) == Path("a")


def test_describe_dataset_does_not_overwrite_edited_description(tmp_path, monkeypatch):
    path = tmp_path / "dataset_description.json"
    me.describe_dataset(tmp_path)
    monkeypatch.setattr(dk, "__version__", "99.0")
    me.describe_dataset(tmp_path)
    assert json.loads(path.read_text())["GeneratedBy"][0]["Version"] == "99.0"
    path.write_text(edited := path.read_text().replace("dotkit multi-echo", "Our"))
    me.describe_dataset(tmp_path)
    assert path.read_text() == edited


def test_write_derivatives_of_format_1_result_writes_rules_and_thresholds(data, tmp_path):
    stored = dk.load(data / "stored" / "format-1" / "multiecho.nc")
    me.write_derivatives(stored, tmp_path, prefix="")
    tree = json.loads((tmp_path / "desc-ICA_decision_tree.json").read_text())
    thresholds = json.loads((tmp_path / "desc-ICACrossComponent_metrics.json").read_text())
    assert tree["nodes"][0]["name"] == "rho above kappa"
    assert thresholds["kappa_elbow"] == pytest.approx(stored.kappa_elbow)
