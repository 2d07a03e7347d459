"""Atomic writes: a failure leaves no partial file, and nothing is overwritten by default."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from dotkit.core.exceptions import InputError, OutputError
from dotkit.core.io.staging import commit_lock, list_staged_files, open_stage

PathLike = str | os.PathLike[str]


def require_file(path: PathLike) -> Path:
    """Return ``path`` with ``~`` expanded, or raise `InputError` if it is not a file."""
    path = Path(path).expanduser()
    if not path.is_file():
        cause = "this is a directory, not a file" if path.is_dir() else "there is no such file"
        raise InputError(f"{path}: {cause}. Check the path.")
    return path


def stage_directory(
    directory: PathLike, *, overwrite: bool = False
) -> AbstractContextManager[Path]:
    """Yield a temporary directory whose files move into ``directory`` if the block succeeds.

    ``overwrite`` replaces any file of the same name, so it suits only names that the user chose.
    Results under names that dotkit chooses go through
    `dotkit.core.io.output_manifest.stage_outputs`.
    """
    return _stage_files(Path(directory).expanduser().absolute(), None, overwrite)


@contextmanager
def stage_file(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path that is renamed to ``path`` if the block succeeds."""
    path = Path(path).expanduser()
    if not overwrite and path.is_file():
        raise OutputError(
            f"{path}: it exists already. Choose another path, or replace it with overwrite=True."
        )
    with _stage_files(path.absolute().parent, path, overwrite) as stage:
        yield stage / path.name


@contextmanager
def _stage_files(directory: Path, destination: Path | None, overwrite: bool) -> Iterator[Path]:
    with open_stage(directory, destination or directory) as stage:
        yield stage
        with commit_lock:
            moves = {path: directory / name for name, path in list_staged_files(stage).items()}
            if blocked := [target for target in moves.values() if target.is_dir()]:
                raise OutputError(f"{blocked[0]}: this is a directory. Choose another name.")
            if not overwrite and (existing := next(filter(Path.exists, moves.values()), None)):
                raise OutputError(f"{existing}: it exists already. Choose another path.")
            for path, target in moves.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
