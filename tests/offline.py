"""Blocking outside connections in child processes, such as kernels and servers."""

import os
from contextlib import contextmanager

_GUARD = """
import sys

def block_connections(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "", "127.0.0.1", "::1", "localhost"):
        with open({record!r}, "a") as file:
            print(host, file=file)
        raise OSError(f"The tests refuse a connection to {{host}}.")

sys.addaudithook(block_connections)
"""
_OPENGL = ("libEGL.so", "libGL.so", "libOSMesa.so")


@contextmanager
def create_offline_environment(directory):
    """Yield environment variables under which Python has no network and, on Linux, no OpenGL.

    On exit it fails if a connection was attempted, even if the process caught the error.
    """
    guard = directory / ".guard"
    guard.mkdir()
    record = guard / "refused.txt"
    (guard / "sitecustomize.py").write_text(_GUARD.format(record=str(record)), encoding="utf-8")
    for library in _OPENGL:
        for version in ("", ".1", ".6", ".8"):
            (guard / f"{library}{version}").touch()
    yield {
        name: os.pathsep.join(filter(None, [str(guard), os.environ.get(name)]))
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH")
    }
    assert not record.exists(), record.read_text()
