"""``dotkit info``."""

import json
from pathlib import Path
from typing import Annotated

import typer

import dotkit as dk
from dotkit.cli import file_options


def info(
    file: Annotated[Path, typer.Argument(help="An fNIRS file, or a NIRx directory.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    events: file_options.Events = None,
    run: file_options.Run = None,
    kind: file_options.Kind = None,
    length_unit: file_options.LengthUnit = None,
    time_unit: file_options.TimeUnit = None,
    concentration_unit: file_options.ConcentrationUnit = None,
    wavelengths: file_options.Wavelengths = None,
    separations: file_options.Separations = None,
    optical_density_base: file_options.OpticalDensityBase = None,
    stimulus_values: file_options.StimulusValues = None,
    durations: file_options.Durations = None,
) -> None:
    """Summarise a recording."""
    reading = file_options.build_read_options(
        wavelengths,
        separations,
        durations,
        optical_density_base=optical_density_base,
        stimulus_values=stimulus_values,
        events=events,
        run=run,
        kind=kind,
        length_unit=length_unit,
        time_unit=time_unit,
        concentration_unit=concentration_unit,
    )
    recording = dk.fnirs.read(file, **reading)
    summary = dk.fnirs.summary(recording)
    if as_json:
        print(json.dumps(summary))
        return
    width = max(map(len, summary))
    for key, value in summary.items():
        print(f"{key:<{width}}  {_format_value(value)}")


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, value)) or "none"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "unknown" if value is None else str(value)
