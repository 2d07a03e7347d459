"""Each command, as a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import get_data_directory
from benchmarks.interfaces import inputs
from benchmarks.interfaces.timing import create_cold_environment, print_header, print_row


def benchmark_commands(names: list[str], _: list[str]) -> None:
    print_header("Command", "Cold", "Warm", "Ten times the input")
    with tempfile.TemporaryDirectory() as directory:
        recordings = [[inputs.write_recording(Path(directory), size)] for size in (1, 10)]
        runs = [inputs.write_echoes(Path(directory), size) for size in (1, 10)]
        out, dotkit = ["-o", f"{directory}/out", "--overwrite"], ["-m", "dotkit"]
        tapping = get_data_directory() / "fnirs/gpl/motor/uNTS_FingerTap_Subj01.nirs"
        lab = ["lab", f"{directory}/lab", "--no-browser", "--port=0", "--allow-root"]
        for name, arguments, sizes in [
            ("import dotkit", ["-c", "import dotkit"], [[]]),
            ("dotkit info", [*dotkit, "info"], recordings),
            ("dotkit reconstruct", [*dotkit, "reconstruct", *out], recordings),
            ("dotkit reconstruct TAPPING", [*dotkit, "reconstruct", *out], [[tapping]]),
            ("dotkit denoise", [*dotkit, "denoise", *out], runs),
            ("dotkit denoise --fit-only", [*dotkit, "denoise", "--fit-only", *out], runs),
            ("dotkit dashboard", [*dotkit, "dashboard", "--no-browser", "--port=0"], [[]]),
            ("dotkit lab", [*dotkit, *lab], [[]]),
        ]:
            if not names or name.split()[1] in names:
                time_run = partial(
                    time_command, arguments, os.environ | create_cold_environment(directory)
                )
                first, *later = (time_run(sizes[0]) for _ in range(4))
                large = min(time_run(sizes[1]) for _ in range(2)) if len(sizes) > 1 else ""
                print_row(f"`{name}`", first, np.median(later), large)


def time_command(arguments: list, environment: dict[str, str], files: list[Path]) -> float:
    """Return the seconds until it exits or, for a server, until it prints its address."""
    start, output = time.perf_counter(), ""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [sys.executable, *arguments, *files], env=environment, **pipes
    ) as process:
        for line in process.stdout:
            output += line
            if "http://" in line:
                process.terminate()
                return time.perf_counter() - start
    assert process.returncode == 0, output
    return time.perf_counter() - start
