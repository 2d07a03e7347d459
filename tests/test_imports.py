import inspect
import subprocess
import sys

import dotkit as dk
import dotkit_widgets as dw


def test_importing_dotkit_loads_no_heavy_library():
    code = "import sys, dotkit, dotkit.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "xarray", "numba", "mne", "vtk", "panel"} & set(loaded)


def test_info_command_does_not_import_dask(tmp_path):
    dk.fnirs.write_snirf(dk.fnirs.example(), path := tmp_path / "a.snirf")
    command = [sys.executable, "-X", "importtime", "-m", "dotkit", "info", path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "760, 850" in done.stdout
    assert " dask.array" not in done.stderr


def test_signatures_resolve_with_deferred_imports():
    for function in dw.dashboard, dk.fnirs.from_mne, dk.fnirs.to_mne, dk.geometry.write_nifti:
        assert inspect.signature(function).parameters
