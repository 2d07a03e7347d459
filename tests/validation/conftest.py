import pytest

import dotkit as dk


@pytest.fixture(scope="session")
def bench():
    return dk.validation.build_bench(mismatch=True, seed=7)
