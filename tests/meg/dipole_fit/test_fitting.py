import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit.meg.dipole_fit.sphere_model import Sensors

CENTRE = np.array([0.0, 0, 40])
CTF, VECTORVIEW = "meg/ctf151_somatosensory-ave.fif", "meg/vectorview_auditory-ave.fif"


def compute_fields(info, position, accuracy="normal"):
    names = [info["ch_names"][i] for i in mne.pick_types(info, meg=True, ref_meg=False, exclude=[])]
    sensors = Sensors.from_info(info, names, accuracy)
    coils, directions = sensors.compute_coil_fields(np.array([position], float), CENTRE)
    return coils[0] @ sensors.mixing.T, directions[0]


@pytest.mark.parametrize("file", [CTF, VECTORVIEW, "meg/magnes248-info.fif"])
def test_compute_coil_fields_matches_mne(data, file):
    info, position = mne.io.read_info(data / file, verbose=False), [-45, 10, 85]
    actual, directions = compute_fields(info, position, "accurate")
    space = mne.setup_volume_source_space(
        pos={"rr": np.array([position]) / 1e3, "nn": np.eye(3)[:1]}, verbose=False
    )
    sphere = mne.make_sphere_model(CENTRE / 1e3, None, verbose=False)
    gain = mne.make_forward_solution(info, None, space, sphere, eeg=False, verbose="error")
    expected = 1e-9 * directions @ gain["sol"]["data"].T
    assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


def test_fit_dipole_somatosensory_matches_mne(data):
    dipole = dk.meg.fit_dipole(data / CTF, (0.0424, 0.0424), condition="average", centre=CENTRE)
    at_peak = dipole.sel(time=0.0424, method="nearest")
    assert np.linalg.norm(dipole.position - [-53.6, 4.4, 93.8]) < 1
    assert abs(at_peak.moment) == pytest.approx(8.62, rel=0.02)
    assert at_peak.goodness == pytest.approx(0.839, abs=0.002)
    assert dipole.orientation.sel(axis="y") < 0


def test_fit_dipoles_on_noisy_data_matches_mne_goodness(data):
    expected = pd.read_csv(data / "meg/reference/dipoles_vectorview_right_auditory.csv")
    options = {"condition": "Right Auditory", "noise": data / "meg/vectorview_auditory-cov.fif"}
    options["centre"] = CENTRE  # The reference fits' sphere.
    actual = dk.meg.fit_dipoles(data / VECTORVIEW, (0.0749, 0.105), **options)
    np.testing.assert_allclose(100 * actual.goodness, expected.gof_percent, atol=0.02)
    with pytest.warns(dk.DataWarning, match="poor dipole fit"):
        dk.meg.fit_dipole(data / VECTORVIEW, (0.075, 0.105), **options)


@given(st.sampled_from(list(dk.meg.SYSTEMS)), st.integers(0, 2**16))
def test_fit_dipole_with_projector_recovers_noiseless_dipole(system, seed):
    rng, info = np.random.default_rng(seed), dk.meg.helmet(system)
    outward = rng.normal([0, 0, 1], 0.6)
    position = CENTRE + rng.uniform(35, 70) * outward / np.linalg.norm(outward)
    patterns, directions = compute_fields(info, position)
    time_course = np.array([10.0, -25, 5])
    evoked = mne.EvokedArray(np.outer(patterns[0], time_course), info, verbose=False)
    vector = compute_fields(info, [30, 20, 80])[0][:1] * (
        np.array(info.get_channel_types()) == "mag"
    )
    vector /= np.linalg.norm(vector)
    table = {"data": vector, "col_names": info["ch_names"], "row_names": None, "nrow": 1}
    evoked.add_proj(mne.Projection(data=table | {"ncol": vector.size}), verbose=False)
    evoked.info["bads"] = info["ch_names"][:1]
    evoked.apply_proj(verbose=False)
    dipole = dk.meg.fit_dipole(evoked, (0, evoked.times[-1]), centre=CENTRE)
    np.testing.assert_allclose(dipole.position, position, atol=0.05)
    moments = dipole.moment.values[:, None] * dipole.orientation.values
    np.testing.assert_allclose(moments, np.outer(time_course, directions[0]), atol=0.1)


def test_project_trials_average_to_dipole_moment(tmp_path):
    dk.meg.simulate_visit("Magnes", 1, 1, trials=20).save(tmp_path / "a-epo.fif", verbose=False)
    dipole = dk.meg.fit_dipole(tmp_path / "a-epo.fif")
    trials = dk.meg.project(tmp_path / "a-epo.fif", dipole)
    np.testing.assert_allclose(trials.mean("trial"), dipole.moment, atol=1e-9)
    assert dipole.moment.sel(time=slice(0.018, 0.024)).min() < -10
    with pytest.raises(dk.InputError, match="other good channels"):
        dk.meg.project(dk.meg.simulate_visit("CTF", 1, 1, trials=2), dipole)


def test_fit_dipole_with_invalid_input_raises(data, tmp_path):
    (tmp_path / "a.fif").write_bytes(b"not FIF" * 99)
    evoked = mne.read_evokeds(data / CTF, "average", verbose=False)
    for arguments, cause in [
        ((tmp_path / "a.fif",), r"a\.fif: MNE cannot read"),
        ((data / CTF,), "'average', 'plus-minus'"),
        ((evoked, (18, 35)), "in seconds"),
        ((evoked.copy().pick("mag", verbose="error"),), "reference channels"),
        ((evoked.data,), "must be MNE's Epochs"),
    ]:
        with pytest.raises(dk.InputError, match=cause):
            dk.meg.fit_dipole(*arguments, centre=CENTRE)
