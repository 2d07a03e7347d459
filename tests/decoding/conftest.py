import pytest

import dotkit as dk


@pytest.fixture(scope="session")
def simulator():
    return dk.decoding.Simulator()


@pytest.fixture(scope="session")
def pipeline(simulator):
    return simulator.pipeline()
