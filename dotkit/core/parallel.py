"""Threads for compiled kernels. Work for processes goes through `dotkit.core.batch_runner`."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import lru_cache
from typing import Any

from dotkit.core.progress import track_progress


def get_thread_count() -> int:
    """Return ``DOTKIT_THREADS`` if it is set, or else the number of usable cores."""
    if setting := os.environ.get("DOTKIT_THREADS"):
        return max(1, int(setting))
    return _count_usable_cores()


@lru_cache(maxsize=1)
def _count_usable_cores() -> int:
    from joblib import cpu_count  # It respects container quotas, as on Binder.

    return int(cpu_count())


_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for small matrices or inside `thread_map`.

    Its idle threads otherwise spin. The limit is process-wide, so concurrent users share it, and
    the last to exit restores the original.
    """
    with _blas_lock:
        _blas_limits.append(_find_blas_pools(len(sys.modules)).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


@lru_cache(maxsize=1)
def _find_blas_pools(_modules_imported: int) -> Any:
    """Find the loaded BLAS libraries. The search is slow, and only an import changes its result."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def thread_map[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    description: str | None = None,
    *,
    threads: int | None = None,
) -> Iterator[Result]:
    """Map a function that releases the GIL over the items, on threads and in order.

    Numba kernels are compiled ``nogil`` and run through this, not with ``parallel=True``: Numba's
    default thread pool aborts the process when two dashboard sessions enter it at once. At most two
    items per thread are pending, which bounds memory and keeps interrupts prompt. The caller's
    context, such as ``np.errstate``, applies on every thread.
    """
    threads = min(threads or get_thread_count(), len(items))
    results = map(function, items) if threads <= 1 else _map_on_threads(function, items, threads)
    return iter(track_progress(results, description, len(items))) if description else results


def _map_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    context = copy_context()
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(
            lambda item: context.copy().run(function, item), items, buffersize=2 * threads - 1
        )


def get_dask_client() -> Any:
    """Return the current ``dask.distributed.Client``, or None."""
    # Without the import there can be no client, and the import is slow.
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None
