"""Print CPU seconds on one thread as Markdown rows, and name any public function left untimed.

Each topic runs in a new process, on simulated inputs, with a cache that starts empty.
"""

import argparse
import inspect
import os
import sys
import tempfile
from collections.abc import Iterator

import dotkit as dk
from benchmarks.harness import run_in_fresh_process
from benchmarks.scaling import heads, images, meg, multiecho, recordings, sfdi
from benchmarks.scaling.timer import measure_topic

TOPICS = {
    topic.__name__.removeprefix("time_"): topic
    for module in (heads, recordings, images, sfdi, meg, multiecho)
    for topic in module.TOPICS
}
DOWNLOADERS = {"fetch"}


def list_public_functions(module=dk) -> Iterator[str]:
    for name in getattr(module, "__all__", None) or dir(module):
        value = getattr(module, name)
        if name.startswith("_") or name in DOWNLOADERS:
            continue
        if inspect.ismodule(value) and module is dk:
            yield from list_public_functions(value)
        elif inspect.isfunction(inspect.unwrap(value)) and (
            module is dk or value.__module__.startswith(module.__name__)
        ):
            yield f"{value.__module__}.{value.__qualname__}"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("topic", nargs="?", choices=TOPICS)
    selected = parser.parse_args().topic
    os.environ.update(DOTKIT_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    untimed = set() if selected else set(list_public_functions())
    print("| Function | First call | Again | Ten times the size | Its added memory (MB) |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as os.environ["DOTKIT_CACHE"]:
        for topic in [TOPICS[selected]] if selected else TOPICS.values():
            rows = run_in_fresh_process(measure_topic, topic)
            print(f"| **{topic.__doc__.rstrip('.')}** | | | | |")
            for label, row in rows.items():
                cells = [f"{seconds:.2g}" for seconds in row.seconds]
                cells += ["", ""] if row.megabytes is None else [f"{row.megabytes:.0f}"]
                print(f"| {label} | {' | '.join(cells)} |", flush=True)
                untimed.discard(row.function)
    if untimed:
        print("Not timed:", ", ".join(sorted(untimed)), file=sys.stderr)
    return int(bool(untimed))


if __name__ == "__main__":
    sys.exit(main())
