import subprocess
import sys

KERNEL = """
from dotkit.core.kernels import compiled
from example.physics import (
    scale,
)

@compiled
def evaluate(x):
    return scale(x)
"""
PHYSICS = """
from numba import njit
from example.constants import FACTOR

@njit(forceinline=True)
def scale(x):
    return FACTOR * x + {offset}
"""
SCRIPT = "from example.kernel import evaluate as f; print(f(10), len(f.stats.cache_hits))"


def test_compiled_recompiles_only_after_edit_of_imported_source(tmp_path):
    package = tmp_path / "example"
    package.mkdir()
    (package / "kernel.py").write_text(KERNEL)

    def run_kernel(factor, offset):
        """Return the kernel's result and its number of cache hits, from a new process."""
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        (package / "physics.py").write_text(PHYSICS.format(offset=offset))
        output = subprocess.check_output([sys.executable, "-B", "-c", SCRIPT], cwd=tmp_path)
        return tuple(map(int, output.split()))

    assert run_kernel(factor=2, offset=0) == (20, 0)
    assert run_kernel(factor=2, offset=0) == (20, 1)
    assert run_kernel(factor=2, offset=1) == (21, 0)
    assert run_kernel(factor=3, offset=1) == (31, 0)
