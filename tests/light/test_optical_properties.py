import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit.light import tissue_properties


def test_tissue_properties_match_published_values():
    properties = tissue_properties([750, 850]).sel(
        tissue=["scalp", "skull", "csf", "grey", "white"]
    )
    mua = [[0.017, 0.019], [0.012, 0.014], [0.004, 0.004], [0.018, 0.019], [0.017, 0.021]]
    musp = [[0.74, 0.64], [0.94, 0.84], [0.3, 0.3], [0.84, 0.67], [1.19, 1.01]]
    np.testing.assert_allclose(properties.mua, mua)
    np.testing.assert_allclose(properties.musp, musp)


@given(st.floats(650, 999))
def test_tissue_properties_are_bounded_and_continuous(nm):
    properties = tissue_properties([nm, nm + 1])
    assert ((properties.mua >= 0.004) & (properties.mua < 0.07)).all()
    assert (properties.musp.diff("wavelength") <= 0).all()
    np.testing.assert_allclose(properties.mua[:, 0], properties.mua[:, 1], rtol=0.05)


def test_tissue_properties_show_optical_window():
    grey = tissue_properties([650, 800, 975]).mua.sel(tissue="grey").values
    assert grey[0] > 1.5 * grey[1]
    assert grey[2] > 2.5 * grey[1]


@pytest.mark.parametrize("nm", [0.85, 1300, np.nan])
def test_tissue_properties_out_of_range_wavelength_raises(nm):
    with pytest.raises(dk.InputError, match="600 to 1000 nm"):
        tissue_properties([760, nm])
