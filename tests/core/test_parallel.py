import numpy as np
import pytest
from threadpoolctl import threadpool_info

from dotkit.core.parallel import limit_blas_threads, thread_map


@pytest.mark.parametrize("threads", ["1", "3"])
def test_thread_pool_preserves_order(monkeypatch, threads):
    monkeypatch.setenv("DOTKIT_THREADS", threads)
    assert list(thread_map(np.negative, range(20))) == list(range(0, -20, -1))


def test_thread_pool_error_cancels_remaining_work(monkeypatch):
    monkeypatch.setenv("DOTKIT_THREADS", "2")
    started = []
    with pytest.raises(ZeroDivisionError):
        list(thread_map(lambda item: started.append(item) or 1 / item, range(100)))
    assert len(started) <= 4


def test_blas_limit_overlapping_contexts_restore_on_last_exit():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before, first, second = threads(), limit_blas_threads(), limit_blas_threads()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert set(threads()) <= {1}
    second.__exit__(None, None, None)
    assert threads() == before


def test_thread_pool_preserves_caller_context():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        list(thread_map(np.log, [1.0, 0.0], threads=2))
