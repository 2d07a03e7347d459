import numpy as np
import pytest
import xarray as xr

import dotkit as dk


def test_mem_original_variant_matches_best_reference(case):
    image = dk.inverse.mem(*case.inputs, **case.intervals, variant="original")
    np.testing.assert_array_equal(image.parcel, case.parcels)
    np.testing.assert_allclose(image.score, case.msp_mean, rtol=0, atol=1e-5)
    np.testing.assert_allclose(image.probability, case.alpha_posterior[case.parcels], 0, 1e-5)
    np.testing.assert_allclose(image.objective, case.objective, rtol=0, atol=1e-4)
    error = np.linalg.norm(image.absorption - case.reconstruction)
    assert error < 1e-4 * np.linalg.norm(case.reconstruction)


def test_mem_default_recovers_amplitude_within_factor_of_two(case):
    image = dk.inverse.mem(*case.inputs, **case.intervals).absorption.values
    assert 0.5e-3 < image[case.truth_mask].max() < 2e-3
    assert 0.5e-3 < np.abs(image).max() < 2e-3


def test_mem_default_preserves_wavelength_ratio(sheet):
    *inputs, truth = sheet
    peak = dk.inverse.mem(*inputs).absorption.sel(time=10)
    patch_means = peak.where(truth.any(["wavelength", "time"])).mean("vertex").values
    assert patch_means[0] / patch_means[1] == pytest.approx(-0.4, rel=0.15)


@pytest.mark.parametrize("variant", ["default", "calibrated", "original"])
def test_mem_rescaled_inputs_rescale_image(sheet, variant):
    sensitivity, changes, cortex, _ = sheet
    unscaled = dk.inverse.mem(sensitivity, changes, cortex, variant=variant).absorption
    scaled = dk.inverse.mem(sensitivity * 8, changes / 64, cortex, variant=variant).absorption
    np.testing.assert_allclose(scaled * 512, unscaled, atol=1e-5 * float(abs(unscaled).max()))


def test_mem_is_independent_of_thread_count(sheet, monkeypatch):
    images = []
    for thread_count in "13":
        monkeypatch.setenv("DOTKIT_THREADS", thread_count)
        images.append(dk.inverse.mem(*sheet[:3]))
    xr.testing.assert_identical(*images)


def test_mem_short_window_is_widened_for_parcellation_only(sheet):
    single_sample = dk.inverse.mem(*sheet[:3], window=(10, 10), variant="original")
    widened = dk.inverse.mem(*sheet[:3], window=(7.5, 12.5), variant="original")
    xr.testing.assert_equal(single_sample, widened.sel(time=[10]))


@pytest.mark.parametrize("variant", ["default", "calibrated", "original"])
def test_mem_zero_sensitivity_or_data_gives_finite_image(sheet, variant):
    sensitivity, changes, cortex, _ = sheet
    sensitivity = sensitivity.where(sensitivity.vertex > 60, 0)
    zero_response = (changes - changes.sel(time=slice(None, 0)).mean("time")).where(
        changes.time <= 0, 0
    )
    for data in (changes, zero_response):
        image = dk.inverse.mem(sensitivity, data, cortex, window=(1, 20), variant=variant)
        assert np.isfinite(image.absorption).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "best"}, "variant must be one of"),
        ({"omega1": 0.3}, "no setting omega1"),
        ({"omega": 3}, "from 0 to 1"),
        (
            {"variant": "original", "parcel_radius": 0.01},
            "No parcel .* parcel_radius=0.01",
        ),
    ],
)
def test_mem_invalid_setting_raises(sheet, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.inverse.mem(*sheet[:3], **options)


def test_mem_short_baseline_caps_detection():
    prepared = dk.workflow.prepare(dk.fnirs.example())
    assert dk.workflow.reconstruct(prepared).detection.min() > 0.95
    assert dk.workflow.reconstruct(prepared, noise=None).stability.max() <= 0.5
