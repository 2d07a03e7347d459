"""Returning memory to the operating system after sessions close."""

import ctypes
import gc
import platform
from typing import Any

from tornado.ioloop import PeriodicCallback

CHECK_INTERVAL_MS = 5000


def start_session_cleanup(server: Any) -> None:
    """Poll a Bokeh server's sessions, and release memory when one has closed."""
    previous_ids: set[str] = set()

    def check_sessions() -> None:
        nonlocal previous_ids
        current_ids = {session.id for session in server.get_sessions()}
        if previous_ids - current_ids:
            _release_memory()
        previous_ids = current_ids

    server.io_loop.add_callback(PeriodicCallback(check_sessions, CHECK_INTERVAL_MS).start)


def _release_memory() -> None:
    gc.collect()  # A dashboard and its widgets form reference cycles.
    if platform.libc_ver()[0] == "glibc":  # glibc retains freed memory in per-thread arenas.
        ctypes.CDLL(None).malloc_trim(0)
