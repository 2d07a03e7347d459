import nibabel
import pytest

import dotkit as dk


@pytest.mark.parametrize("band", [None, (0.01, None)])
def test_prepare_without_low_pass_keeps_every_sample(band):
    prepared = dk.workflow.prepare(dk.fnirs.example(), window=(-2, 8), band=band)
    assert prepared.evoked.sizes["time"] == 101


def test_export_is_atomic(head, tmp_path):
    image = dk.workflow.reconstruct(dk.workflow.prepare(dk.fnirs.example()), "tikhonov")
    (foreign_path := tmp_path / "tapping_HbR_hemi-L.func.gii").write_text("mine")
    for overwrite in (False, True):
        with pytest.raises(dk.InputError, match="exists already"):
            dk.workflow.export(image, head, tmp_path, "gifti", overwrite=overwrite)
        assert list(tmp_path.iterdir()) == [foreign_path] and foreign_path.read_text() == "mine"
    foreign_path.unlink()
    dk.workflow.export(image, head, tmp_path, "gifti")
    assert len(list(tmp_path.glob("*.gii"))) == 6


@pytest.mark.parametrize("window", [(-8, -2), (2, 22), (22, -8)])
def test_prepare_requires_a_window_around_the_onset(window):
    with pytest.raises(dk.InputError, match="window must start before the onset"):
        dk.workflow.prepare(dk.fnirs.example(), window=window)


def test_write_nifti_flags_simulated_image(head, tmp_path):
    prepared = dk.workflow.prepare(dk.fnirs.example())
    image = dk.inverse.tikhonov(prepared.sensitivity, prepared.evoked, head.cortex)
    oxygenated = dk.spectra.unmix(image.absorption).isel(trial_type=0, chromo=0, time=[0])
    dk.geometry.write_nifti(oxygenated, tmp_path / "a.nii", head=head, crop=True)
    assert nibabel.load(tmp_path / "a.nii").header["descrip"].item().startswith(b"simulated")
