"""Numba compilation options, and a disk cache that tracks the sources that a kernel inlines."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Decorate like ``numba.njit``, with the GIL released for `thread_map` and a disk cache.

    Numba invalidates a cached kernel only when the kernel's own file changes, although the machine
    code contains functions and constants from other files. This cache also depends on those files.
    """
    if function is None:
        return partial(compiled, **options)
    kernel: Any = numba.njit(nogil=True, **options)(function)
    kernel._cache = FunctionCache(function)
    # Numba has no public hook for the stamp; tests/core/test_kernels.py checks this private one.
    kernel._cache._cache_file._source_stamp = _hash_sources(function.__module__)
    return kernel


# For the linear algebra of solvers: reassociated sums vectorise, and infinities are preserved.
compiled_fastmath = compiled(fastmath={"reassoc", "contract"}, error_model="numpy")


@cache
def _hash_sources(module_name: str) -> str:
    """Hash a module and, if it uses Numba, the modules of its package that it imports from."""
    source = Path(str(sys.modules[module_name].__file__)).read_text(encoding="utf-8")
    digest = hashlib.sha256(source.encode())
    if module_name != __name__ and ("numba" in source or "kernel" in source):
        package_prefix = module_name.partition(".")[0] + "."
        for parent, members in _FROM_IMPORT.findall(source):
            for name in (parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))):
                if name.startswith(package_prefix) and name in sys.modules:
                    digest.update(_hash_sources(name).encode())
    return digest.hexdigest()
