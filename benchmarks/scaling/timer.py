"""Times the calls that a topic makes."""

import inspect
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

import dotkit as dk
from benchmarks.harness import MemoryMonitor


@dataclass
class Row:
    function: str
    seconds: list[float] = field(default_factory=list)
    megabytes: float | None = None


@dataclass
class Timer:
    """At ``size`` 1 each call is made twice; at 10, once, and its memory is watched."""

    directory: Path
    size: int = 1
    rows: dict[str, Row] = field(default_factory=dict)

    def __call__(self, function: Callable, /, *args: Any, note: str = "", **options: Any) -> Any:
        """The function's result. ``note`` tells two rows of one function apart."""
        name = function.__qualname__
        label = f"`{function.__module__.split('.')[1]}.{name}`{note and ', '}{note}"
        row = self.rows.setdefault(label.replace("core.", ""), Row(f"{function.__module__}.{name}"))
        before = psutil.Process().memory_info().rss
        with MemoryMonitor() as memory:
            for _ in range(2 if self.size == 1 else 1):
                start = time.thread_time()
                result = function(
                    *(a() if isinstance(a, UniquePath) else a for a in args), **options
                )
                # A generator does its work only when it is read.
                result = list(result) if inspect.isgenerator(result) else result
                row.seconds.append(time.thread_time() - start)
        if self.size > 1:
            row.megabytes = max(0, memory.peak - before) / 1e6
        print(label, *(f"{seconds:.2g}" for seconds in row.seconds), file=sys.stderr)
        return result

    def time_unscaled(
        self, function: Callable, /, *args: Any, note: str = "", **options: Any
    ) -> Any:
        """The same for a function whose input has no size."""
        if self.size > 1:
            return function(*args, **options)
        return self(function, *args, note=note, **options)


@dataclass
class UniquePath:
    """An argument that is a new path at each call, for a function that does not overwrite."""

    directory: Path
    count: int = 0

    def __call__(self) -> Path:
        self.count += 1
        return self.directory / f"output-{self.count}"


def measure_topic(topic: Callable[[Timer, int], None]) -> dict[str, Row]:
    """A topic's rows, by label."""
    warnings.simplefilter("ignore", dk.DataWarning)
    rows: dict[str, Row] = {}
    for size in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            topic(Timer(Path(directory), size, rows), size)
    return rows
