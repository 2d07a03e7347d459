import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import dotkit as dk
from dotkit import multiecho as me


@pytest.fixture(scope="module")
def run():
    return me.simulate((20, 22, 16), 70, bold=5, s0=4, seed=4).echoes


def test_denoise_writes_derivatives_and_applies_labels(command, run, tmp_path):
    files, out = me.write_echoes(run, tmp_path / "in"), tmp_path / "out"
    assert "are accepted" in command("denoise", *files[::-1], "-o", out).out
    paths = {path.name.removeprefix("sub-sim_task-rest_"): path for path in out.iterdir()}
    expected, image = me.denoise(run), nib.load(paths["desc-denoised_bold.nii.gz"])
    np.testing.assert_allclose(
        image.get_fdata(), dk.geometry.to_volume(expected.denoised), rtol=1e-5
    )
    np.testing.assert_allclose(image.affine, nib.load(files[0]).affine)
    assert image.header.get_zooms()[3] == pytest.approx(2.47)
    assert json.loads(paths["dataset_description.json"].read_text())["DatasetType"] == "derivative"
    page = paths["tedana_report.html"].read_text(encoding="utf-8")
    assert "simulated data" in page and "<script" not in page and 'src="http' not in page
    repeated = command("denoise", *files, "-o", out)
    assert not repeated.failed and "skipped" in repeated.err
    assert "with --overwrite." in command("denoise", *files, "-o", out, "--seed", "1").err

    table = pd.read_table(paths["desc-tedana_metrics.tsv"]).assign(classification="Accepted")
    table.to_csv(labels := tmp_path / "labels.csv", sep=";", index=False)
    arguments = ["denoise", *files, "-o", out, "--overwrite", "--no-report", "--labels", labels]
    assert (
        "0 rejected" in command(*arguments, "--mixing", paths["desc-ICA_mixing.tsv"], "--mir").out
    )
    assert not paths["tedana_report.html"].exists()
    combined, denoised = (nib.load(paths[f"desc-{n}_bold.nii.gz"]) for n in ("optcom", "denoised"))
    np.testing.assert_array_equal(combined.get_fdata(), denoised.get_fdata())
    table.assign(kappa=table.kappa.values[::-1]).to_csv(labels, index=False)
    assert "labels belong to another decomposition" in command(*arguments).err


@pytest.mark.parametrize("times", [["12", "28"], ["0.012,0.028"]])
def test_denoise_two_echoes_requires_fit_only(command, run, tmp_path, times):
    files, out = me.write_echoes(run, tmp_path / "in")[:2], tmp_path / "out"
    arguments = ["denoise", *files, "--echo-times", *times, "-o", out, "--prefix", ""]
    assert "needs three echoes" in command(*arguments).err and not out.exists()
    assert not command(*arguments, "--fit-only").failed
    t2star = nib.load(out / "T2starmap.nii.gz").get_fdata()
    assert np.median(t2star[t2star > 0]) == pytest.approx(0.042, rel=0.05)


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_denoise_never_replaces_fmriprep_confounds(command, run, tmp_path, options):
    me.write_echoes(run, directory := tmp_path / "sub-01" / "func", "sub-01_task-rest")
    table = directory / "sub-01_task-rest_desc-confounds_timeseries.tsv"
    table.write_text(text := "trans_x\n" + "0\n" * 70)
    before = sorted(tmp_path.rglob("*"))
    outcome = command("denoise", tmp_path, "-o", tmp_path, "--fit-only", *options)
    assert outcome.failed and table.name in outcome.err and "--overwrite" not in outcome.err
    assert table.read_text() == text and sorted(tmp_path.rglob("*")) == before


def test_denoise_overwrite_without_a_manifest_spares_other_runs(command, run, tmp_path):
    files, out = me.write_echoes(run, tmp_path / "in"), tmp_path / "out"
    arguments = ["denoise", *files, "-o", out, "--fit-only", "--prefix"]
    for prefix in ("a", "a_b"):
        assert not command(*arguments, prefix).failed
    (out / ".dotkit.a_multiecho.json").unlink()  # As version 0.1.0 left it.
    for path in out.glob("a_*.json"):
        if not path.name.startswith(("a_b_", "a_desc-optcom_bold", "a_T2starmap")):
            path.unlink()
    assert not command(*arguments, "a", "--overwrite", "--no-report").failed
    assert (out / "dotkit-backup-1" / "a_tedana_report.html").exists()
    assert [path.name for path in out.glob("*.html")] == ["a_b_tedana_report.html"]


def test_denoise_directory_continues_after_invalid_run(command, run, tmp_path):
    for subject in ("sub-01", "sub-02", "sub-03"):
        files = me.write_echoes(run, tmp_path / "in" / subject / "func", f"{subject}_task-rest")
    files[1].write_bytes(b"nothing")
    outcome = command("denoise", tmp_path / "in", "-o", tmp_path / "out", "--no-report")
    assert "1 of 3 runs" in outcome.err and files[1].name in outcome.err
    assert len(list((tmp_path / "out").glob("sub-0[12]/func/*_desc-denoised_bold.nii.gz"))) == 2
