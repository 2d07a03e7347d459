"""The MCX engine's subprocess: each line of JSON settings on standard input produces one fluence.

It runs as a script, with a package name and a directory, and does not import dotkit.
"""

import ctypes
import importlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path


def serve_requests(package: str, directory: Path) -> None:
    """Answer requests until standard input closes."""
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # MCX prints from C.
    # Debian's PoCL cannot build a kernel unless the system's C++ library is loaded first.
    with suppress(OSError):
        ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
    import numpy as np

    mcx = importlib.import_module(package)
    if not hasattr(mcx, "run"):
        sys.exit("its build for this platform holds no simulator")
    try:
        devices = [device["name"] for device in mcx.gpuinfo()]
    except RuntimeError:  # Its message is only "Caught an unknown exception!"
        sys.exit("it finds no driver or device")
    for line in sys.stdin:
        settings = json.loads(line)
        if settings["gpuid"] > len(devices):
            sys.exit(f"there is no device {settings['gpuid']} among {devices}")
        result = mcx.run(settings | {"vol": np.load(directory / "labels.npy")})
        np.save(directory / "fluence.npy", np.ascontiguousarray(result["flux"].sum(axis=3)))
        print(json.dumps(devices), file=responses, flush=True)


if __name__ == "__main__":
    serve_requests(sys.argv[1], Path(sys.argv[2]))
