"""Timing of two programs on the same task, each in a fresh process."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

Run = Callable[[], Any]
Prepare = Callable[[], Run]


@dataclass(frozen=True)
class Benchmark:
    """One task, done by dotkit and by a peer.

    ``prepare_dotkit`` and ``prepare_peer`` are module-level functions, or partials. Each does the
    untimed set-up, compilation included, and returns the call to be timed. ``compare`` gets both
    calls' results and returns figures of accuracy for the row. ``work`` says how much work a
    result stands for (photons, effective samples), where the two do unequal amounts; times are
    then scaled to dotkit's amount.
    """

    name: str
    peer: str
    prepare_dotkit: Prepare
    prepare_peer: Prepare
    compare: Callable[[Any, Any], dict[str, Any]]
    work: Callable[[Any], float] | None = None


@dataclass(frozen=True)
class Measurement:
    cpu_s: float
    wall_s: float
    peak_mb: float
    result: Any


REPEAT_SECONDS = 5.0
MAX_REPEATS = 7


def get_data_directory() -> Path:
    """Where the public recordings and reference results lie."""
    return Path(os.environ.get("DOTKIT_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def run_benchmark(benchmark: Benchmark) -> dict[str, Any]:
    """The benchmark's row."""
    dotkit_run, peer_run = (
        run_in_fresh_process(_measure_call, prepare)
        for prepare in (benchmark.prepare_dotkit, benchmark.prepare_peer)
    )
    scale = (
        benchmark.work(dotkit_run.result) / benchmark.work(peer_run.result) if benchmark.work else 1
    )
    return {
        "name": benchmark.name,
        "peer": benchmark.peer,
        "ratio": peer_run.cpu_s * scale / dotkit_run.cpu_s,
        "cpu_s": dotkit_run.cpu_s,
        "peer_cpu_s": peer_run.cpu_s * scale,
        "wall_s": dotkit_run.wall_s,
        "peer_wall_s": peer_run.wall_s * scale,
        "peak_mb": dotkit_run.peak_mb,
        "peer_peak_mb": peer_run.peak_mb,
        **benchmark.compare(dotkit_run.result, peer_run.result),
    }


def run_in_fresh_process(call: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *arguments).result()


def _measure_call(prepare: Prepare) -> Measurement:
    """The median of as many runs as fit in a few seconds; a slow program runs once."""
    call = prepare()
    time.sleep(0.5)  # BLAS threads that the set-up woke spin for a while.
    times: list[tuple[float, float]] = []
    with MemoryMonitor() as memory:
        while len(times) < MAX_REPEATS and sum(wall for _, wall in times) < REPEAT_SECONDS:
            result = None  # The last run's result must not count in this run's memory.
            cpu, wall = _get_cpu_seconds() - memory.cpu_s, time.perf_counter()
            result = call()
            times.append((_get_cpu_seconds() - memory.cpu_s - cpu, time.perf_counter() - wall))
    cpu, wall = sorted(times)[len(times) // 2]
    return Measurement(cpu, wall, memory.peak / 1e6, result)


def _get_cpu_seconds() -> float:
    spent = psutil.Process().cpu_times()
    return time.process_time() + spent.children_user + spent.children_system


class MemoryMonitor(threading.Thread):
    """Samples the resident memory of this process and of its children; the larger is the peak."""

    def __init__(self) -> None:
        super().__init__()
        self.process_bytes, self.child_bytes, self.cpu_s = 0, 0, 0.0
        self.done = threading.Event()

    def __enter__(self) -> MemoryMonitor:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        self.join()

    @property
    def peak(self) -> int:
        return max(self.process_bytes, self.child_bytes)

    def run(self) -> None:
        process = psutil.Process()
        while True:
            self.process_bytes = max(self.process_bytes, process.memory_info().rss)
            try:
                resident = sum(
                    child.memory_info().rss for child in process.children(recursive=True)
                )
            except psutil.NoSuchProcess:
                resident = 0
            self.child_bytes = max(self.child_bytes, resident)
            self.cpu_s = time.thread_time()
            if self.done.wait(0.02):
                return
