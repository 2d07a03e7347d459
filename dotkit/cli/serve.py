"""``dotkit lab`` and ``dotkit dashboard``."""

import contextlib
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from dotkit.core.io.atomic_write import stage_file


def lab(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DIR] [JUPYTERLAB OPTIONS]",
            help="The directory for the notebooks, dotkit-notebooks by default; then any options "
            "of JupyterLab, such as --no-browser.",
        ),
    ] = None,
) -> None:
    """Copy the notebooks to a directory, keeping modified ones, and open JupyterLab there."""
    options = list(arguments or [])
    has_directory = options and not options[0].startswith("-")
    directory = (
        Path(options.pop(0) if has_directory else "dotkit-notebooks").expanduser().absolute()
    )
    for path in copy_notebooks(directory):
        print(f"Kept your {path.name}. Delete it to get dotkit's again.", file=sys.stderr)

    from jupyterlab.labapp import LabApp

    with contextlib.chdir(directory):  # The launcher's dashboards offer the files under it.
        LabApp.launch_instance([f"--ServerApp.root_dir={directory}", *options])


def copy_notebooks(directory: Path) -> list[Path]:
    """Copy the missing notebooks, and return those that differ from dotkit's."""
    modified_paths = []
    for notebook in files("dotkit.notebooks").iterdir():
        target = directory / notebook.name
        if target.suffix != ".ipynb":
            continue
        if not target.exists():
            with stage_file(target) as temporary_path:
                temporary_path.write_bytes(notebook.read_bytes())
        elif target.read_bytes() != notebook.read_bytes():
            modified_paths.append(target)
    return sorted(modified_paths)


def dashboard(
    name: Annotated[
        str | None, typer.Argument(help="The dashboard to open; by default, a list.")
    ] = None,
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1.", min=0, max=65535)] = 5006,
    prefix: Annotated[str, typer.Option(help="A URL prefix, for use behind a proxy.")] = "",
    browser: Annotated[bool, typer.Option(help="Open a browser.")] = True,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="The proxy's host and port, as the browser sees them.")
    ] = None,
) -> None:
    """Serve the dashboards on loopback, protected by the token in the printed address."""
    from dotkit_widgets import serve

    serve(name, port=port, prefix=prefix, show=browser, allow_origin=tuple(allow_origin or ()))
