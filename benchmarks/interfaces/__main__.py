"""Wall times of what users wait for, as Markdown.

A cold run has an empty cache and no compiled kernels. A large one is warm, on ten times the input.
"""

import argparse

from benchmarks.interfaces.commands import benchmark_commands
from benchmarks.interfaces.dashboards import benchmark_dashboards
from benchmarks.interfaces.downloads import benchmark_downloads
from benchmarks.interfaces.notebooks import benchmark_notebooks
from benchmarks.interfaces.solvers import benchmark_solvers

RUNS = ["cold", "warm", "large"]

if __name__ == "__main__":
    sections = {
        function.__name__.removeprefix("benchmark_"): function
        for function in (
            benchmark_commands,
            benchmark_dashboards,
            benchmark_notebooks,
            benchmark_downloads,
            benchmark_solvers,
        )
    }
    parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("section", nargs="?", choices=sections, help="by default, all")
    parser.add_argument("names", nargs="*", help="only these: denoise; sfdi; 05")
    parser.add_argument(
        "--runs", nargs="+", choices=RUNS, default=RUNS, help="of dashboards and notebooks"
    )
    arguments = parser.parse_args()
    for section in [arguments.section] if arguments.section else sections:
        sections[section](arguments.names, arguments.runs)
