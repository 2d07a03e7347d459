import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
import xarray as xr

import dotkit as dk

TAPPING = "fnirs/gpl/motor/uNTS_FingerTap_Subj01.nirs"

pytestmark = pytest.mark.filterwarnings("default::dotkit.DataWarning")


@pytest.mark.parametrize("method", ["mem", "minimum-norm"])
def test_reconstruct_tapping_raises_hbo_over_left_sensorimotor_cortex(
    command, data, tmp_path, method
):
    assert not command("reconstruct", data / TAPPING, "-o", tmp_path, "--method", method).failed
    concentration = dk.load(tmp_path / "image.nc").concentration
    assert concentration.dims == ("trial_type", "chromo", "vertex", "time")
    peak = concentration.isel(abs(concentration.sel(chromo="HbO", drop=True)).argmax(...))
    assert np.linalg.norm([peak.x + 38, peak.y + 22, peak.z - 58]) < 30
    assert 1 < peak.sel(chromo="HbO") < 30
    assert peak.sel(chromo="HbR") < 0
    assert 4 < peak.time < 16
    assert (tmp_path / "report.html").stat().st_size > 0


def test_reconstruct_example_replaces_results_only_with_overwrite(command, tmp_path):
    assert "simulated" in command("reconstruct", "-o", tmp_path).out
    image = dk.load(tmp_path / "image.nc")
    vertex = dk.workflow.peaks(image).vertex[0]
    assert image.simulated
    assert dk.fnirs.example_truth().sel(chromo="HbO", vertex=vertex) > 0
    modified = (tmp_path / "image.nc").stat().st_mtime_ns
    repeated = command("reconstruct", "-o", tmp_path)
    assert not repeated.failed and "skipped" in repeated.err
    assert "with --overwrite." in command("reconstruct", "-o", tmp_path, "--order", "2").err
    (tmp_path / "report.html").write_text("mine")
    assert "--overwrite" in command("reconstruct", "-o", tmp_path).err
    assert (tmp_path / "image.nc").stat().st_mtime_ns == modified
    assert not command("reconstruct", "-o", tmp_path, "--overwrite").failed
    assert (tmp_path / "dotkit-backup-1" / "report.html").read_text() == "mine"


@pytest.mark.parametrize("source", ["config.json", "image.nc"])
def test_reconstruct_config_repeats_an_identical_image(command, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    example = dk.fnirs.example()
    dk.fnirs.write_snirf(example, path := tmp_path / "run.snirf")
    example.events[2:].assign(trial_type="edited").to_csv("events.tsv", sep="\t", index=False)
    options = "--events events.tsv --duration 7 --motion tddr --band 0 0.2 --window -6 18"
    assert not command("reconstruct", path, "-o", "first", *options.split()).failed

    monkeypatch.chdir(tmp_path / "first")
    assert not command("reconstruct", path, "-o", "../repeat", "--config", source).failed
    first = dk.load("image.nc")
    assert first.trial_type.values.tolist() == ["edited"]
    xr.testing.assert_identical(dk.load("../repeat/image.nc"), first)
    assert "skipped" in command("reconstruct", path, "-o", ".", "--config", source).err


def test_reconstruct_options_override_the_config(command, tmp_path):
    preset = dk.workflow.PRESETS["cai2022"]
    dk.workflow.write_config(preset.update(motion="tddr"), source := tmp_path / "source.json")
    options = ["--config", source, "--method", "tikhonov", "--motion", "none", "--order", "2"]
    assert not command("reconstruct", "-o", tmp_path, *options).failed
    expected = replace(preset.update(order=2), method="tikhonov", method_options={})
    assert dk.workflow.read_config(tmp_path / "config.json") == expected
    assert dk.workflow.read_config(tmp_path / "image.nc") == expected


@pytest.mark.parametrize("preset", dk.workflow.PRESETS)
def test_reconstruct_config_accepts_a_preset(command, tmp_path, preset):
    assert not command("reconstruct", "-o", tmp_path, "--config", preset).failed
    assert dk.workflow.read_config(tmp_path / "image.nc") == dk.workflow.PRESETS[preset]


def list_visible_names(directory):
    return {path.name for path in directory.glob("[!.]*")}


def test_reconstruct_resumes_only_results_of_the_same_input(command, tmp_path, monkeypatch):
    monkeypatch.setenv("DOTKIT_THREADS", "1")
    example, output = dk.fnirs.example(), tmp_path / "out"
    paths = [tmp_path / f"{name}.snirf" for name in "abc"]
    for path in paths:
        dk.fnirs.write_snirf(example, path)
    arguments = ["reconstruct", *paths, "-o", output, "--method", "tikhonov"]
    assert not command(*arguments).failed
    (output / "b" / "report.html").unlink()
    dk.fnirs.write_snirf(replace(example, events=example.events[1:]), paths[2], overwrite=True)
    outcome = command(*arguments)
    assert "a.snirf: skipped" in outcome.err and (output / "b" / "report.html").exists()
    assert f"{output / 'c' / 'image.nc'}: it exists already" in outcome.err
    assert "1 of 3" in outcome.err


@pytest.mark.parametrize("has_manifest", [True, False])
def test_reconstruct_overwrite_leaves_no_earlier_output(command, tmp_path, has_manifest):
    arguments = ["reconstruct", "-o", tmp_path, "--method", "tikhonov"]
    assert not command(*arguments, "--export", "csv").failed
    (tmp_path / "mine_HbO.nii.gz").write_text("mine")
    expected = {"image.nc", "report.html", "config.json", "mine_HbO.nii.gz"}
    if not has_manifest:  # As version 0.1.0 left it.
        (tmp_path / ".dotkit.reconstruction.json").unlink()
        (tmp_path / "config.json").unlink()
        expected.add("dotkit-backup-1")
    assert not command(*arguments, "--overwrite").failed
    assert list_visible_names(tmp_path) == expected


def test_reconstruct_message_names_an_option_that_works(command, tmp_path):
    arguments = ["reconstruct", "-o", tmp_path, "--method", "tikhonov"]
    assert "raise --max-distance" in command(*arguments, "--max-distance", "10").err
    assert "--short-distance 0" in command(*arguments, "--short-distance", "99").err
    assert not command(*arguments, "--short-distance", "0", "--band", "0", "0.2").failed


def test_info_reading_options_reach_the_reader(command, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        dk.fnirs, "read", lambda _, **options: calls.append(options) or dk.fnirs.example()
    )
    options = "--wavelength 690 --wavelength 830 --separation S1D1=30,S1D2=8 --duration 5"
    assert not command("info", tmp_path, *options.split(), "--optical-density-base", "10").failed
    assert calls == [
        {
            "wavelengths": (690, 830),
            "separations": {"S1D1": 30, "S1D2": 8},
            "durations": 5,
            "optical_density_base": "10",
        }
    ]


@pytest.mark.parametrize(
    ("file", "options", "cause"),
    [
        ("fnirs/README.md", [], "README.md"),
        ("fnirs/absent.snirf", [], "no such file"),
        ("fnirs/open/snirf/homer3_test.snirf", [], "events"),
        ("fnirs/open/motor/homer3_subj2_20130905_FingerTapping.nirs", [], "3-D"),
        (TAPPING, ["--window", "-0.5", "20"], "too short for a noise estimate"),
        (TAPPING, ["--method", "best"], "--method must be one of"),
    ],
)
def test_reconstruct_invalid_input_is_named_and_writes_nothing(
    command, data, tmp_path, file, options, cause
):
    outcome = command("reconstruct", data / file, "-o", tmp_path / "out", *options)
    assert outcome.failed
    assert cause in outcome.err
    assert not list(tmp_path.iterdir())


def test_info_describes_the_tapping_file(command, data):
    summary = json.loads(command("info", data / TAPPING, "--json").out)
    assert (summary["pairs"], summary["wavelengths_nm"], summary["events"]) == (128, [770, 850], 20)
    assert summary["samples"] / summary["rate_hz"] == pytest.approx(731, abs=1)
    assert "770, 850" in command("info", data / TAPPING).out


def test_reconstruct_bids_directory_continues_after_corrupt_file(command, tmp_path, monkeypatch):
    monkeypatch.setenv("DOTKIT_THREADS", "1")
    paths = [tmp_path / f"in/sub-0{k}/nirs/sub-0{k}_task-tap_nirs.snirf" for k in (1, 2)]
    for path in paths:
        dk.fnirs.write_snirf(dk.fnirs.example(), path)
    paths[0].write_bytes(paths[0].read_bytes()[:5000])
    options = ["--method", "tikhonov", "--motion", "tddr", "--export", "gifti"]
    outcome = command("reconstruct", tmp_path / "in", "-o", tmp_path / "out", *options)
    assert outcome.failed and "1 of 2" in outcome.err and paths[0].name in outcome.err
    assert [entry.name for entry in (tmp_path / "out").iterdir()] == [paths[1].stem]
    assert (tmp_path / "out" / paths[1].stem / "tapping_HbO_hemi-L.func.gii").exists()


def test_reconstruct_images_every_run_of_a_file(command, tmp_path):
    dk.fnirs.write_snirf(dk.fnirs.example(), path := tmp_path / "two.snirf")
    with h5py.File(path, "r+") as file:
        file.move("nirs", "nirs1")
        file.copy("nirs1", "nirs2")
    assert not command("reconstruct", path, "-o", tmp_path, "--method", "tikhonov").failed
    assert sorted(entry.parent.name for entry in tmp_path.rglob("*.nc")) == ["run-1", "run-2"]
    assert dk.workflow.read_config(tmp_path / "run-2" / "config.json").reading == {"run": 2}
    in_cm = json.loads(command("info", path, "--run", "2", "--length-unit", "cm", "--json").out)
    assert in_cm["median_distance_mm"] == pytest.approx(280, rel=0.05)
