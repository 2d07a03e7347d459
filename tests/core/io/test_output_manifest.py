import json
import subprocess
import sys
from pathlib import Path

import pytest

import dotkit as dk
from dotkit.core.io.output_manifest import read_manifest, stage_outputs
from dotkit.core.io.staging import remove_abandoned_stages


def write_group(directory, group, files, **options):
    with stage_outputs(directory, group, **options) as stage:
        for name, text in files.items():
            (stage / name).write_text(text)


def read_visible_files(directory):
    paths = [path for path in directory.rglob("[!.]*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_stage_outputs_overwrite_replaces_exactly_the_group(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write_group(tmp_path, "run-1", {"a": "old", "b": "old"})
    write_group(tmp_path, "run-2", {"c": "other"})
    with pytest.raises(dk.InputError, match="overwrite=True"):
        write_group(tmp_path, "run-1", {"a": "new"})
    write_group(tmp_path, "run-1", {"a": "new"}, overwrite=True)
    assert read_visible_files(tmp_path) == {"a": "new", "c": "other", "notes": "mine"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_stage_outputs_unlisted_file_raises_without_recommending_overwrite(tmp_path, overwrite):
    write_group(tmp_path, "run", {"a": "old"})
    (tmp_path / "b").write_text("mine")
    with pytest.raises(dk.InputError, match="never replaced") as caught:
        write_group(tmp_path, "run", {"a": "new", "b": "new"}, overwrite=overwrite)
    assert "overwrite" not in str(caught.value).removeprefix(str(tmp_path))
    assert read_visible_files(tmp_path) == {"a": "old", "b": "mine"}


def test_stage_outputs_edited_file_moves_to_a_backup(tmp_path):
    write_group(tmp_path, "run", {"a": "old", "b": "old"})
    (tmp_path / "b").write_text("edited")
    with pytest.warns(dk.DataWarning, match="dotkit-backup-1"):
        write_group(tmp_path, "run", {"a": "new"}, overwrite=True)
    assert read_visible_files(tmp_path) == {"a": "new", "dotkit-backup-1/b": "edited"}


def test_stage_outputs_same_provenance_is_not_stale(tmp_path):
    for name in "ab":
        write_group(tmp_path, "export", {name: "1"}, overwrite=True, provenance="first")
    assert read_visible_files(tmp_path) == {"a": "1", "b": "1"}
    write_group(tmp_path, "export", {"c": "2"}, overwrite=True, provenance="second")
    assert read_visible_files(tmp_path) == {"c": "2"}


def test_stage_outputs_interrupted_move_leaves_every_file_listed(tmp_path, monkeypatch):
    write_group(tmp_path, "run", {"a": "old", "b": "old"})
    replace = Path.replace

    def fail_at_b(path, target):
        if path.name == "b":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_at_b)
        with pytest.raises(KeyboardInterrupt):
            write_group(tmp_path, "run", {"a": "new", "b": "new"}, overwrite=True)
    assert not read_manifest(tmp_path, "run").is_complete
    write_group(tmp_path, "run", {"c": "last"}, overwrite=True)
    assert read_visible_files(tmp_path) == {"c": "last"}


def test_stage_outputs_ignores_manifest_names_outside_the_directory(tmp_path):
    write_group(output := tmp_path / "out", "run", {"a": "old"})
    (tmp_path / "outside").write_text("old")
    (path,) = output.glob(".dotkit.*")
    fields = json.loads(path.read_text())
    fields["digests"]["../outside"] = fields["digests"]["a"]
    path.write_text(json.dumps(fields))
    write_group(output, "run", {"a": "new"}, overwrite=True)
    assert (tmp_path / "outside").exists()


def test_remove_abandoned_stages_spares_a_live_process(tmp_path):
    program = (
        "from dotkit.core.io.atomic_write import stage_file\n"
        "with stage_file('a') as path: print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        remove_abandoned_stages(tmp_path)
        assert len(list(tmp_path.iterdir())) == 1
        process.kill()
    remove_abandoned_stages(tmp_path)
    assert not list(tmp_path.iterdir())


WRITE_PAST_LIMIT = """
import resource, signal
import numpy as np, pandas as pd, xarray as xr
import dotkit as dk

array = xr.DataArray(np.ones((3, 400_000))).assign_coords(dim_0=["a", "b", "c"])
recording = dk.fnirs.example()
writers = [
    lambda: dk.save(array, "a.nc"),
    lambda: dk.save(array.chunk(dim_1=70_000), "b.nc"),
    lambda: dk.fnirs.write_snirf(recording, "a.snirf"),
    lambda: dk.fnirs.write_table(pd.DataFrame({"a": range(100_000)}), "a.csv"),
]
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for limit in (0, 3_000, 150_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    for write in writers:
        try:
            write()
        except dk.InputError as error:
            print(error)
"""


def test_writers_full_disk_raise_one_line_and_leave_nothing(tmp_path):
    command = [sys.executable, "-B", "-c", WRITE_PAST_LIMIT]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (0, "")
    lines = process.stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == ["a.nc", "b.nc", "a.snirf", "a.csv"] * 3
    assert all("File too large" in line for line in lines)
    assert not list(tmp_path.iterdir())
