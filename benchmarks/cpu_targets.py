"""The cost of compiling for a portable x86 CPU: ``python -m benchmarks.cpu_targets``."""

import os
import subprocess
import sys
import tempfile
import time

TARGETS = ("native", "x86-64-v3", "generic")
ROWS = ("mc-cube", "diffusion-18", "mem-42", "sfdi-invert", "sfdi-crb")
REPEATS = 2


def time_rows() -> None:
    from benchmarks.__main__ import discover_topics

    benchmarks_by_name = {
        benchmark.name: benchmark for topic in discover_topics().values() for benchmark in topic
    }
    for name in ROWS:
        run, seconds = benchmarks_by_name[name].prepare_dotkit(), []
        for _ in range(REPEATS):
            start = time.process_time()
            run()
            seconds.append(time.process_time() - start)
        print(f"  {name}: {min(seconds):.3g} s of CPU", flush=True)


def main() -> None:
    for target in TARGETS:
        print(target, flush=True)
        target_environment = (
            {} if target == "native" else {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": ""}
        )
        with tempfile.TemporaryDirectory() as cache:
            subprocess.run(
                [sys.executable, "-c", "from benchmarks.cpu_targets import *; time_rows()"],
                env=os.environ
                | target_environment
                | {"NUMBA_CACHE_DIR": cache, "DOTKIT_THREADS": "1"},
                check=True,
            )


if __name__ == "__main__":
    main()
