"""Output directories that know which of their files dotkit wrote.

The files of one result form a group. A hidden manifest for each group lists their SHA-256 digests,
so several results, and other programs' files, can share a directory.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path, PurePath
from urllib.parse import quote

import dotkit
from dotkit.core.exceptions import OutputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.io.staging import commit_lock, is_stage, list_staged_files, open_stage


@dataclass(frozen=True)
class Manifest:
    """The files of one group.

    ``digests`` has one entry for each file name, or two while the file is being replaced.
    ``provenance`` is from `compute_input_digest`, or None if it is unknown.
    """

    digests: dict[str, list[str]] = field(default_factory=dict)
    provenance: str | None = None
    is_complete: bool = False


def compute_input_digest(*inputs: object) -> str:
    """Return a digest of dotkit's version and of the data and options that make a result."""
    import joblib

    return str(joblib.hash((dotkit.__version__, inputs), hash_name="sha1"))


@contextmanager
def stage_outputs(
    directory: PathLike,
    group: str,
    *,
    overwrite: bool = False,
    provenance: str | None = None,
    unlisted_outputs: Collection[str] = (),
) -> Iterator[Path]:
    """Yield a temporary directory whose files move into ``directory`` if the block succeeds.

    Parameters
    ----------
    directory
        The output directory.
    group
        Name of the result among those that share ``directory``.
    overwrite
        Whether to replace the group's earlier files, including those that are not written again.
        A file that was changed since moves to a backup directory. A file that dotkit did not write
        is never replaced.
    provenance
        From `compute_input_digest`. Earlier files of the same provenance are not stale, and stay.
    unlisted_outputs
        Names of the group's earlier files that predate manifests. They count as changed.

    Raises
    ------
    InputError
        If a file is in the way, or a write fails. ``directory`` is then unchanged.
    """
    directory = Path(directory).expanduser().absolute()
    if is_stage(directory):  # The enclosing result's manifest will list these files.
        yield directory
        return
    with open_stage(directory, directory) as stage:
        yield stage
        staged = list_staged_files(stage)
        digests = {name: [_compute_digest(path)] for name, path in staged.items()}
        with commit_lock:
            require_writable(
                directory, staged, overwrite=overwrite, unlisted_outputs=unlisted_outputs
            )
            manifest = Manifest(digests, provenance, is_complete=True)
            _commit_outputs(stage, directory, group, manifest, overwrite, unlisted_outputs)


def require_writable(
    directory: Path,
    names: Iterable[str],
    *,
    overwrite: bool,
    unlisted_outputs: Collection[str] = (),
) -> None:
    """Raise InputError unless each of ``names`` is absent, or is dotkit's and may be replaced."""
    paths = [directory / name for name in names]
    existing = [path for path in paths if path.exists(follow_symlinks=False)]
    listed_names = {*_read_all_digests(directory), *unlisted_outputs} if existing else set()
    for path in existing:
        if path.relative_to(directory).as_posix() not in listed_names or path.is_dir():
            raise OutputError(
                f"{path}: it exists already, and dotkit has no record of writing it, so it is "
                "never replaced. Choose another output directory, or move it."
            )
    if existing and not overwrite:
        raise OutputError(
            f"{existing[0]}: it exists already, from an earlier dotkit run. Choose another output "
            "directory, or replace that run's files with overwrite=True."
        )


def read_manifest(directory: Path, group: str) -> Manifest:
    """Return the manifest of ``group``; an empty one if it is absent or corrupt."""
    return _parse_manifest(_get_manifest_path(directory, group))


def _commit_outputs(
    stage: Path,
    directory: Path,
    group: str,
    manifest: Manifest,
    overwrite: bool,
    unlisted_outputs: Collection[str],
) -> None:
    previous = read_manifest(directory, group)
    is_same_result = manifest.provenance is not None and manifest.provenance == previous.provenance
    stale = {*previous.digests, *unlisted_outputs} if overwrite and not is_same_result else set()
    replaced = sorted(stale | manifest.digests.keys())
    listed_digests = _read_all_digests(directory) if overwrite else {}
    changed = find_changed_files(directory, replaced, listed_digests)
    retained = {
        name: digests
        for name, digests in previous.digests.items()
        if name not in replaced and (directory / name).exists()
    }
    # A process that is killed below leaves a manifest that lists both the old and the new files.
    pending = {name: listed_digests.get(name, []) for name in replaced}
    pending |= {name: pending[name] + digests for name, digests in manifest.digests.items()}
    final = replace(manifest, digests=retained | manifest.digests)
    if retained and not is_same_result:
        final = replace(final, provenance=None)
    # Both are written first, so that a full disk changes nothing.
    pending_path, final_path = stage / ".dotkit.pending", stage / ".dotkit.final"
    _write_manifest(replace(final, digests=retained | pending, is_complete=False), pending_path)
    _write_manifest(final, final_path)

    directory.mkdir(parents=True, exist_ok=True)
    backup_directory = _move_to_backup(directory, changed) if changed else None
    pending_path.replace(_get_manifest_path(directory, group))
    for name in stale - manifest.digests.keys():
        if (directory / name).is_file():
            (directory / name).unlink()
    for name in manifest.digests:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (stage / name).replace(directory / name)
    final_path.replace(_get_manifest_path(directory, group))
    if backup_directory:
        emit_warning(
            f"{format_list(changed)} may have been edited since dotkit wrote them, so the earlier "
            f"versions were moved to {backup_directory}. Delete it if you do not need them."
        )


def _move_to_backup(directory: Path, names: list[str]) -> Path:
    for number in count(1):
        backup_directory = directory / f"dotkit-backup-{number}"
        try:
            backup_directory.mkdir()
        except FileExistsError:
            continue
        break
    for name in names:
        (backup_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).replace(backup_directory / name)
    return backup_directory


def find_changed_files(
    directory: Path, names: Iterable[str], digests: dict[str, list[str]]
) -> list[str]:
    """Return the names whose files exist and match none of their ``digests``."""
    existing = [name for name in names if (directory / name).is_file()]
    return [
        name for name in existing if _compute_digest(directory / name) not in digests.get(name, ())
    ]


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_manifest_path(directory: Path, group: str) -> Path:
    return directory / f".dotkit.{quote(group, safe='')}.json"


def _read_all_digests(directory: Path) -> dict[str, list[str]]:
    digests: dict[str, list[str]] = {}
    for path in directory.glob(".dotkit.*.json"):
        for name, values in _parse_manifest(path).digests.items():
            digests[name] = [*digests.get(name, ()), *values]
    return digests


def _parse_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
    except OSError, ValueError:
        return Manifest()
    match fields:
        case {"digests": dict(digests), "provenance": provenance, "is_complete": bool(is_complete)}:
            # A name that leads out of the directory would otherwise be deleted as stale.
            local = {
                name: values
                for name, values in digests.items()
                if not PurePath(name).anchor and ".." not in PurePath(name).parts
            }
            return Manifest(local, provenance, is_complete)
    return Manifest()


def _write_manifest(manifest: Manifest, path: Path) -> None:
    path.write_text(json.dumps(asdict(manifest), indent=1), encoding="utf-8")
