"""The ``dotkit`` command. Commands import libraries when they run, to keep ``--help`` quick."""

import sys
import warnings
from typing import Annotated, Any

import typer

import dotkit
from dotkit.cli.denoise import denoise
from dotkit.cli.info import info
from dotkit.cli.messages import register_command_options, translate_for_command
from dotkit.cli.reconstruct import reconstruct
from dotkit.cli.serve import dashboard, lab
from dotkit.core.exceptions import InputError

app = typer.Typer(
    help="Diffuse optical imaging in Jupyter.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(lab)
for command in (dashboard, denoise, info, reconstruct):
    app.command()(command)


@app.callback(invoke_without_command=True)
def apply_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    commands = getattr(context.command, "commands", {})
    if context.invoked_subcommand in commands:
        register_command_options(commands[context.invoked_subcommand])
    if version:
        print(f"dotkit {dotkit.__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command, and print an `InputError` as one line without a traceback."""
    warnings.formatwarning = _format_warning
    try:
        app(prog_name="dotkit")
    except InputError as error:
        sys.exit(f"error: {translate_for_command(str(error))}")


def _format_warning(message: Warning | str, *_: Any, **__: Any) -> str:
    return f"warning: {translate_for_command(str(message))}\n"
