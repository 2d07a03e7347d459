"""`dotkit.fnirs.fetch`, with a server on loopback in place of the data's host."""

import shutil
import sys
import tempfile
import threading
from contextlib import redirect_stdout
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from benchmarks.harness import run_in_fresh_process
from benchmarks.interfaces import inputs
from benchmarks.interfaces.timing import print_header, print_row, time_call


def benchmark_downloads(*_: list[str]) -> None:
    import pooch

    print_header("`fetch` of simulated recordings", "First call", "Again", "In a new process")
    for subjects in (10, 100):
        with tempfile.TemporaryDirectory() as directory:
            recording = inputs.write_recording(Path(directory), 1)
            (root := Path(directory, "served", "BIDS-NIRS-Tapping")).mkdir(parents=True)
            for subject in range(subjects):
                shutil.copy(recording, root / f"sub-{subject}_nirs.snirf")
            archive = Path(shutil.make_archive(f"{directory}/archive", "zip", root.parent))
            handler = partial(SimpleHTTPRequestHandler, directory=directory)
            with HTTPServer(("127.0.0.1", 0), handler) as server:
                threading.Thread(target=server.serve_forever, daemon=True).start()
                source = {
                    "url": f"http://127.0.0.1:{server.server_port}/{archive.name}",
                    "hash": f"md5:{pooch.file_hash(archive, 'md5')}",
                }
                (first, second), (later, _) = (
                    run_in_fresh_process(time_two_fetches, source, directory) for _ in range(2)
                )
                server.shutdown()
            print_row(f"{archive.stat().st_size / 1e6:.0f} MB", first, second, later)


def time_two_fetches(source: dict[str, str], directory: str) -> list[float]:
    from dotkit.fnirs import datasets as datasets

    datasets._TAPPING_GROUP.update(source)
    with redirect_stdout(sys.stderr):  # MNE reports its progress there.
        return [time_call(datasets.fetch, "tapping-group", directory) for _ in range(2)]
