import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from dotkit.light.jacobian.field_products import Fields, intersect_sorted, sum_field_products

sorted_cells = st.sets(st.integers(0, 40)).map(lambda cells: np.array(sorted(cells), np.int32))


@given(sorted_cells, sorted_cells)
def test_intersect_sorted_matches_numpy(first, second):
    expected = np.intersect1d(first, second, return_indices=True)[1:]
    np.testing.assert_array_equal(intersect_sorted(first, second), expected)


def test_sum_field_products_does_not_underflow():
    cells, column = np.arange(3, dtype=np.int32), np.zeros(1, np.uintp)
    weak_field = Fields(cells, np.full((3, 1), 1e-24, np.float32), column)
    volumes = sparse.csr_array(np.array([[0, 2], [0, 3], [0, 0]], np.float32))
    targets, sums = sum_field_products(
        weak_field, weak_field, np.float32([1e17]), volumes, np.float32([1, 2])
    )
    assert targets.tolist() == [1]
    np.testing.assert_allclose(sums, [[1e-30]], rtol=1e-5)
