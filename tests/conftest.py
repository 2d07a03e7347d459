import os
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

# Tests share one cache, apart from the user's, so that the atlas is built once.
os.environ.setdefault("DOTKIT_CACHE", str(ROOT / ".pytest_cache" / "dotkit"))


@pytest.fixture(scope="session")
def data():
    """The directory of public recordings and reference results."""
    directory = Path(os.environ.get("DOTKIT_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("needs the reference data: set DOTKIT_TEST_DATA to its directory")
    return directory


@pytest.fixture(scope="session")
def head():
    import dotkit as dk

    return dk.geometry.atlas()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skips: {report.longrepr}"
    return report
