import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit import sfdi

MEDIA = [0.005, 0.005, 0.03, 0.03], [0.73, 1.3, 0.73, 1.3]
NOISE = sfdi.inferred_noise()


def compute_percent_bounds(fx, media=MEDIA, noise=NOISE, model="diffusion", reduced=True):
    bound = sfdi.crb(*media, fx, noise=noise, model=model, reduced=reduced)
    return 100 * np.array([bound.mua_relative_sd, bound.musp_relative_sd])


def test_inferred_noise_matches_reference_table(data):
    table = pd.read_csv(data / "sfdi/noise_model_inferred.csv")
    np.testing.assert_allclose(NOISE, table.c_inferred_659nm, atol=6e-5)


def test_crb_matches_worked_values():
    actual = compute_percent_bounds([0, 0.1], ([0.01, 0.005, 0.1], [1, 0.73, 0.9]), [0.015, 0.027])
    expected = [[7.7670, 8.5299, 6.0142], [2.9926, 2.4873, 4.4894]]
    np.testing.assert_allclose(actual, expected, atol=6e-5)


@pytest.mark.parametrize(
    "fx, mua, musp",
    [
        ([0, 0.1], [8.54, 11.07, 5.25, 7.04], [2.51, 3.38, 2.84, 4.06]),
        ([0.05, 0.1], [83.23, 70.75, 19.23, 19.71], [3.34, 4.67, 3.81, 5.65]),
        ([0, 0.05, 0.1], [8.49, 11.05, 5.21, 7.03], [1.82, 2.62, 2.34, 3.62]),
        (sfdi.FREQUENCIES, [7.74, 9.44, 3.85, 4.65], [1.12, 1.52, 1.34, 1.84]),
        (sfdi.FREQUENCIES[1:], [19.51, 18.79, 5.99, 6.56], [1.27, 1.68, 1.45, 1.97]),
    ],
)
def test_crb_matches_figure_4(fx, mua, musp):
    np.testing.assert_allclose(
        compute_percent_bounds(fx, noise=NOISE.round(4)), [mua, musp], atol=0.006
    )


def test_crb_follows_trends_of_figure_3():
    partners = np.array(sfdi.FREQUENCIES[1:])
    bounds = np.array([compute_percent_bounds([0, fx]) for fx in partners])
    assert set(partners[bounds[:, 0].argmin(axis=0)]) <= {0.075, 0.1, 0.15}
    assert (bounds[:6, :, ::2] < bounds[:6, :, 1::2]).all()
    differences = [
        abs(
            compute_percent_bounds([0, f]) - compute_percent_bounds([0, f], model="monte_carlo")
        ).max()
        for f in partners
    ]
    # The paper has under 3 points below 0.4/mm. With these media and noise, 0.35 gives 3.2.
    assert max(differences[:8]) < 3 and differences[3] < 0.6


@given(st.floats(1e-3, 0.2), st.floats(0.4, 3), st.permutations(sfdi.FREQUENCIES))
def test_crb_decreases_with_more_information(mua, musp, fx):
    pair = compute_percent_bounds(fx[:2], (mua, musp))
    assert (compute_percent_bounds(fx[:3], (mua, musp)) <= pair * (1 + 1e-6)).all()
    assert (compute_percent_bounds(fx[:2], (mua, musp), reduced=False) < pair).all()


def test_crb_full_is_below_reduced_by_noise_variance():
    ratio = compute_percent_bounds([0, 0.1], noise=0.027, reduced=False) / compute_percent_bounds(
        [0, 0.1], noise=0.027
    )
    np.testing.assert_allclose(1 - ratio, 0.027**2, rtol=0.01)


@pytest.mark.parametrize("model", ["monte_carlo", "diffusion"])
@pytest.mark.parametrize("fx", [[0, 0.1], [0.05, 0.1], sfdi.FREQUENCIES], ids=len)
def test_crb_map_equals_pointwise_crb(model, fx):
    mua, musp = np.geomspace(0.3, 1e-4, 41), np.linspace(0.4, 4, 530)
    bound = sfdi.crb_map(mua, musp, fx, noise=NOISE, model=model)
    exact = sfdi.crb(bound.mua, bound.musp, fx, noise=NOISE, model=model)
    for name in bound:
        xr.testing.assert_allclose(bound[name], exact[name].T, rtol=2e-4, atol=1e-5)


def test_crb_outside_table_is_nan_and_single_frequency_raises():
    with pytest.warns(dk.DataWarning, match="3 points"):
        bound = sfdi.crb_map([0.01, 6], [0.1, 1, 2], [0, 0.5], noise=0.02)
    assert bound.correlation.isnull().values.tolist() == [[True, True], [False, True], [False] * 2]
    with pytest.raises(dk.InputError, match="at least two frequencies"):
        sfdi.crb(0.01, 1, [0.1], noise=0.02)


def test_rank_frequencies_matches_crb_and_depth():
    ranking = sfdi.rank_frequencies(*MEDIA, noise=NOISE, candidates=sfdi.FREQUENCIES[::-1])
    best = ranking.sel(rank=1)
    assert ranking.sizes["rank"] == 78 and best.fx[0] == 0 and 0.075 <= best.fx[1] <= 0.15
    max_bound = compute_percent_bounds(best.fx.values, model="monte_carlo")[0].max()
    assert 100 * best.mua_relative_sd == pytest.approx(max_bound)
    depth = sfdi.sampling_depth(*MEDIA, best.fx.values)
    assert best.depth_ratio == pytest.approx((depth[:, 0] / depth[:, 1]).max().item())
    assert (np.diff(ranking.depth_ratio[ranking.efficient]) < 0).all()
    matched = sfdi.rank_frequencies(*MEDIA, noise=NOISE, max_depth_ratio=2).sel(rank=1)
    assert matched.depth_ratio <= 2 and matched.mua_relative_sd > best.mua_relative_sd
    assert sfdi.rank_frequencies(*MEDIA, noise=0.02).fx.sel(rank=1)[1] >= 0.3


def test_rank_wavelengths_predicts_chromophore_sd():
    tissue = sfdi.cuff_occlusion([0, 230, 270])
    tissue = sfdi.tissue_optics(tissue.concentration, 1.5, np.arange(650, 951, 50))
    ranking = sfdi.rank_wavelengths(tissue.concentration, tissue.musp, noise=NOISE)
    best = ranking.sel(rank=1)
    assert best.wavelength[0] < 800 < best.wavelength[1]
    selected = tissue.sel(wavelength=best.wavelength.values)
    rd = sfdi.reflectance(selected.mua, selected.musp, [0, 0.1])
    reported = sfdi.chromophores(sfdi.invert(rd, noise=NOISE)).max("time")
    for name in ("saturation_sd", "total_sd", "concentration_sd"):
        np.testing.assert_allclose(best[name], reported[name], rtol=1e-3)
    with pytest.raises(dk.InputError, match="at least 2"):
        sfdi.rank_wavelengths(tissue.concentration, tissue.musp, noise=NOISE, count=1)
