"""Run the benchmarks: each module of this package that has a ``BENCHMARKS`` list is a topic."""

import argparse
import importlib
import json
import pkgutil
import sys
from pathlib import Path

from benchmarks.harness import Benchmark, run_benchmark


def discover_topics() -> dict[str, list[Benchmark]]:
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = {n: importlib.import_module(f"benchmarks.{n}") for n in names if n != "__main__"}
    return {name: m.BENCHMARKS for name, m in modules.items() if hasattr(m, "BENCHMARKS")}


def main() -> int:
    topics = discover_topics()
    names = [benchmark.name for topic in topics.values() for benchmark in topic]
    parser = argparse.ArgumentParser("python -m benchmarks", description="dotkit beside its peers.")
    parser.add_argument(
        "topic",
        nargs="?",
        choices=sorted({*topics, *names}),
        metavar="TOPIC",
        help=f"a topic ({', '.join(topics)}) or a row ({', '.join(names)})",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    arguments = parser.parse_args()
    selected = [
        benchmark
        for topic, benchmarks in topics.items()
        for benchmark in benchmarks
        if arguments.topic in (None, topic, benchmark.name)
    ]
    rows = []
    for benchmark in selected:
        try:
            rows.append(run_benchmark(benchmark))
        except (ImportError, FileNotFoundError) as missing:
            print(
                f"{benchmark.name}: not run, because a peer or data are missing: {missing}",
                file=sys.stderr,
            )
            continue
        formatted = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in rows[-1].items()}
        print("  ".join(f"{key}={value}" for key, value in formatted.items()), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=2, default=float), encoding="utf-8")
    return int(len(rows) < len(selected))


if __name__ == "__main__":
    sys.exit(main())
