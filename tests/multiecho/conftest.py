import numpy as np
import pytest

from dotkit import multiecho as me


@pytest.fixture(scope="session")
def truth():
    return me.simulate((24, 26, 18), 100, bold=6, s0=5, seed=3)


@pytest.fixture(scope="session")
def result(truth):
    return me.denoise(truth.echoes, tree="minimal_guarded")


@pytest.fixture(scope="session")
def real(data):
    return me.read(data / "multiecho" / "five_echo")


@pytest.fixture(scope="session")
def task(data):
    return np.loadtxt(data / "multiecho" / "five_echo" / "visual_task.1d")
