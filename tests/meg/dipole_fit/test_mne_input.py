"""The fields of MNE's objects and FIF files that change the meaning of the data."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dotkit as dk

STANDARD_CENTRE, POSITION = np.array([0.0, 0, 40]), np.array([-45.0, 12, 90])


def make_info(centre=STANDARD_CENTRE):
    info = dk.meg.helmet("VectorView")
    points = np.random.default_rng(0).standard_normal((80, 3))
    points[:, 2] = abs(points[:, 2])
    points = (centre + 88 * points / np.linalg.norm(points, axis=1, keepdims=True)) / 1e3
    fiducials = {"nasion": [0, 0.1, 0], "lpa": [-0.075, 0, 0], "rpa": [0.075, 0, 0]}
    montage = mne.channels.make_dig_montage(**fiducials, hsp=points, coord_frame="head")
    return info.set_montage(montage)


def compute_field(info, centre=STANDARD_CENTRE):
    """MNE's field of a tangential dipole of 30 nAm."""
    direction = np.cross(POSITION - centre, [1, 0, 1])
    dipole = mne.Dipole([0.0], [POSITION / 1e3], [1], [direction / np.linalg.norm(direction)], [1])
    sphere = mne.make_sphere_model(centre / 1e3, None, verbose="error")
    return 30e-9 * mne.make_forward_dipole(dipole, sphere, info, verbose="error")[0]["sol"]["data"]


def make_raw(centre=STANDARD_CENTRE, trial_count=40):
    info, times = make_info(centre), np.arange(-50, 50) / 1000
    trial = compute_field(info, centre) * np.exp(-(((times - 0.025) / 0.005) ** 2) / 2)
    sd = np.where(np.array(info.get_channel_types()) == "grad", 1e-12, 4e-14)[:, None]
    noise = sd * np.random.default_rng(1).standard_normal((306, 100 * trial_count))
    return mne.io.RawArray(np.tile(trial, trial_count) + noise, info, verbose=False)


def make_epochs(raw, **options):
    events = mne.make_fixed_length_events(raw, duration=0.1)
    events[:, 0] += 50
    options = {"baseline": None, "preload": True, "verbose": False} | options
    return mne.Epochs(raw, events, tmin=-0.05, tmax=0.049, **options)


def assert_true_dipole(dipole):
    assert np.linalg.norm(dipole.position - POSITION) < 1
    assert abs(dipole.moment).max() == pytest.approx(30, rel=0.03)


def test_measure_study_fits_a_sphere_for_each_subject():
    centres = np.array([[-4.0, 16, 52], [2, -3, 42]])
    visits = {("a", i, 1): make_epochs(make_raw(centre)) for i, centre in enumerate(centres)}
    table, dipoles = dk.meg.measure_study(visits)
    assert_allclose(dipoles.sphere_centre, centres, atol=0.1)
    assert_allclose(dipoles.sphere_radius, 88, atol=0.1)
    for index in range(2):
        assert_true_dipole(dipoles.isel(recording=index))
    assert "simulated" not in table and "centre" not in dipoles.attrs


def test_fit_dipole_without_a_head_shape_records_the_assumption():
    evoked = mne.EvokedArray(compute_field(make_info()), dk.meg.helmet("VectorView"), 0.02)
    with pytest.warns(dk.DataWarning, match="no digitised head shape"):
        assert dk.meg.fit_dipole(evoked, (0.02, 0.02)).sphere_source == "standard"
    evoked.info["dev_head_t"] = mne.Transform("meg", "head")
    with pytest.raises(dk.InputError, match="position was not measured"):
        dk.meg.fit_dipole(evoked)


def test_fit_dipole_reads_the_average_and_not_its_standard_error(tmp_path):
    epochs, path = make_epochs(make_raw()), tmp_path / "a-ave.fif"
    average, error = epochs.average(), epochs.standard_error()
    mne.write_evokeds(path, [average, error], verbose=False)
    assert_true_dipole(dk.meg.fit_dipole(path))
    with pytest.raises(dk.InputError, match="got 'standard_error'"):
        dk.meg.fit_dipole(error)
    doubled = mne.combine_evoked([average], [2])
    doubled.comment = average.comment
    mne.write_evokeds(path, [average, doubled], overwrite=True, verbose=False)
    with pytest.raises(dk.InputError, match="by name or by index"):
        dk.meg.fit_dipole(path, condition=average.comment)
    assert_true_dipole(dk.meg.fit_dipole(path, condition=0))


def test_fit_dipole_uses_the_rank_of_maxwell_filtered_data(tmp_path):
    raw = mne.preprocessing.maxwell_filter(make_raw(), origin=(0, 0, 0.04), verbose="error")
    epochs = make_epochs(raw)
    epochs.save(tmp_path / "a-epo.fif", verbose=False)
    options = {"tmax": 0, "method": "shrunk", "rank": "full", "verbose": "error"}
    assert_true_dipole(dk.meg.fit_dipole(tmp_path / "a-epo.fif"))
    # An average does not show its subspace. mne.fit_dipole is 1.3 mm off too.
    assert np.linalg.norm(dk.meg.fit_dipole(epochs.average()).position - POSITION) < 1.5
    assert_true_dipole(dk.meg.fit_dipole(epochs, noise=mne.compute_covariance(epochs, **options)))
    # Without the processing history, the rank is that of the samples.
    bare = mne.EpochsArray(epochs.get_data(), make_info(), tmin=-0.05, verbose=False)
    assert_true_dipole(dk.meg.fit_dipole(bare))


def test_fit_dipole_removes_a_dc_offset():
    raw = make_raw()
    offsets = np.random.default_rng(2).normal(0, 20, (306, 1)) * raw.get_data().std(axis=1)[:, None]
    epochs = make_epochs(mne.io.RawArray(raw.get_data() + offsets, raw.info, verbose=False))
    with pytest.warns(dk.DataWarning, match="DC offset"):
        assert_true_dipole(dk.meg.fit_dipole(epochs))


def test_fit_dipole_leaves_out_epochs_with_bad_annotations():
    raw = make_raw()
    raw[:, 1010:1090] = 1e-9
    raw.set_annotations(mne.Annotations([1.01, 2], [0.08, 1], ["BAD_jump", "eyes closed"]))
    with pytest.warns(dk.DataWarning, match="1 of 40 epochs"):
        actual = dk.meg.fit_dipole(make_epochs(raw, reject_by_annotation=False))
    assert_allclose(actual.moment, dk.meg.fit_dipole(make_epochs(raw)).moment)
    assert_true_dipole(actual)


def test_fit_dipole_with_active_shielding_raises():
    evoked = make_epochs(make_raw()).average()
    with evoked.info._unlock():
        evoked.info["maxshield"] = True
    with pytest.raises(dk.InputError, match="maxwell_filter"):
        dk.meg.fit_dipole(evoked)
