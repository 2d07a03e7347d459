import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dotkit.core import cache


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DOTKIT_CACHE", str(tmp_path))
    return tmp_path


def build_counting_function(calls):
    return lambda: calls.append(1) or {"values": np.arange(50.0), "names": np.array(["a", "é"])}


def test_cached_computes_once_per_input(cache_directory):
    calls = []
    for inputs in ([1, np.zeros(3)], [1, np.zeros(3)], [1, np.zeros((3, 1))]):
        assert cache.load_or_compute("thing", inputs, build_counting_function(calls))[
            "names"
        ].tolist() == [
            "a",
            "é",
        ]
    assert len(calls) == 2


def test_cached_corrupt_entry_gives_same_result(cache_directory):
    expected = cache.load_or_compute("thing", 1, build_counting_function([]))
    (path,) = cache_directory.iterdir()
    content = path.read_bytes()
    flipped = [
        content[:i] + bytes([content[i] ^ 0xFF]) + content[i + 1 :]
        for i in range(0, len(content), 7)
    ]
    for corrupt in [b"", content[:200], *flipped]:
        path.write_bytes(corrupt)
        np.testing.assert_equal(
            cache.load_or_compute("thing", 1, build_counting_function([])), expected
        )


@pytest.mark.filterwarnings("ignore")  # NumPy's parser warns of some corrupt headers.
def test_cached_corrupt_array_header_is_recomputed(cache_directory):
    arrays = {"values": np.arange(33_600, dtype="f4").reshape(24, 2, 700)}
    cache.load_or_compute("thing", 1, lambda: arrays)
    (path,) = cache_directory.iterdir()
    valid = path.read_bytes()
    for old, new in [(b"700)", b"300)"), (b"<f4", b">f4"), (b"<f4", b"<f2"), (b"(24", b"[24")]:
        path.write_bytes(valid.replace(old, new, 1))
        np.testing.assert_equal(cache.load_or_compute("thing", 1, lambda: arrays), arrays)


def test_cached_unwritable_directory_still_computes(cache_directory, monkeypatch):
    (cache_directory / "file").touch()
    monkeypatch.setenv("DOTKIT_CACHE", str(cache_directory / "file" / "cache"))
    assert cache.load_or_compute("thing", 1, build_counting_function([]))["values"][-1] == 49


def test_cached_evicts_only_cache_entries(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT_BYTES", 3000)
    np.savez(cache_directory / "mine.npz", np.zeros(1000))
    for number in range(6):
        cache.load_or_compute("thing", number, build_counting_function([]))
    assert 0 < sum(path.stat().st_size for path in cache_directory.glob("thing*")) <= 3000
    assert (cache_directory / "mine.npz").exists()


values = st.recursive(
    st.integers() | st.text() | st.none(), lambda inner: st.lists(inner, max_size=3)
)


@given(values, values)
def test_fingerprint_differs_exactly_when_inputs_do(a, b):
    assert (cache.compute_fingerprint(a) == cache.compute_fingerprint(b)) == (a == b)
