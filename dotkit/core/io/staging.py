"""Temporary directories in which files are written before they are moved to their destination."""

import hashlib
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

from dotkit.core.exceptions import InputError, OutputError

_PREFIX = ".dotkit-"
_LOCK_FILE = ".dotkit.lock"
_HOST_FILE = f".dotkit.host-{hashlib.sha256(socket.gethostname().encode()).hexdigest()[:12]}"
# Some cluster file systems lock within one host only, so another host's lock may be invisible.
_OTHER_HOST_TIMEOUT_SECONDS = 24 * 3600

# Held while staged files are moved, so that an exit from another thread never splits a result.
commit_lock = threading.Lock()
_active_stages: set[Path] = set()


@contextmanager
def open_stage(directory: Path, destination: Path) -> Iterator[Path]:
    """Create a temporary directory on the file system of ``directory``, and remove it on exit.

    Parameters
    ----------
    directory
        Absolute path of the directory that the files will move to. It need not exist.
    destination
        The file or directory that error messages name.

    Raises
    ------
    InputError
        If a write inside the block fails, as on a full disk.
    """
    stage = None
    try:
        # The nearest existing directory is on the same file system, which makes each move atomic.
        anchor = next(parent for parent in (directory, *directory.parents) if parent.exists())
        remove_abandoned_stages(anchor)
        stage = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=anchor))
        with ExitStack() as stack:
            _active_stages.add(stage)
            stack.callback(_active_stages.discard, stage)
            stack.callback(shutil.rmtree, stage, ignore_errors=True)
            with suppress(OSError, locket.LockError):  # Not every file system has locks.
                stack.enter_context(locket.lock_file(stage / _LOCK_FILE, timeout=0))
                (stage / _HOST_FILE).touch()
            yield stage
    except OSError as error:
        raise OutputError(
            f"{destination}: cannot write there ({error.strerror or error}). Check the free space "
            "and the permissions, or choose another directory."
        ) from error
    except InputError as error:
        if stage is None or str(stage) not in str(error):
            raise
        raise type(error)(str(error).replace(str(stage), str(directory))) from error


def is_stage(directory: Path) -> bool:
    """Return whether ``directory`` is an open stage of this process."""
    return directory in _active_stages


def list_staged_files(stage: Path) -> dict[str, Path]:
    """Return the files written to ``stage``, by their relative POSIX path."""
    return {
        path.relative_to(stage).as_posix(): path
        for path in sorted(stage.rglob("*"))
        if path.is_file() and path.name not in (_LOCK_FILE, _HOST_FILE)
    }


def remove_abandoned_stages(directory: Path) -> None:
    """Remove the stages in ``directory`` whose process was killed."""
    for lock_path in directory.glob(f"{_PREFIX}*/{_LOCK_FILE}"):
        stage = lock_path.parent
        with suppress(OSError, locket.LockError):
            is_expired = time.time() - stage.stat().st_mtime > _OTHER_HOST_TIMEOUT_SECONDS
            if not is_stage(stage) and (is_expired or (stage / _HOST_FILE).exists()):
                with locket.lock_file(lock_path, timeout=0):
                    pass
                shutil.rmtree(stage, ignore_errors=True)


def discard_active_stages_and_exit() -> None:
    """End this process from any thread, without a partial result or a temporary directory."""
    commit_lock.acquire()
    for stage in list(_active_stages):
        shutil.rmtree(stage, ignore_errors=True)
    os._exit(1)
