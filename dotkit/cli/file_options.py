"""The options with which commands read a recording."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dotkit.core.option_parsing import parse_labelled_numbers, parse_numbers

Run = Annotated[int | None, Option(help="The run to read from a file with several, from 1.")]
Kind = Annotated[
    str | None,
    Option(
        help="intensity, optical_density, haemoglobin or moments; by default the least processed."
    ),
]
LengthUnit = Annotated[str | None, Option(help="The file's true unit: mm, cm or m.")]
TimeUnit = Annotated[str | None, Option(help="The file's true unit: s or ms.")]
ConcentrationUnit = Annotated[str | None, Option(help="The file's true unit: uM, mM or M.")]
Events = Annotated[Path | None, Option(help="A table to replace the file's events.")]
Wavelengths = Annotated[
    list[str] | None,
    Option("--wavelength", help="For a BOXY file, in nm: 690,830, or once for each wavelength."),
]
Separations = Annotated[
    list[str] | None,
    Option("--separation", help="For a file without positions, in mm: 30, or S1D1=30,S1D2=8."),
]
OpticalDensityBase = Annotated[
    str | None, Option(help="The logarithm of a file's optical density: e or 10.")
]
StimulusValues = Annotated[
    str | None, Option(help="What an event's value means: ignore, amplitude or condition.")
]
Durations = Annotated[
    list[str] | None, Option("--duration", help="Of the events, in s: 10, or left=10,right=5.")
]


def build_read_options(
    wavelengths: list[str] | None,
    separations: list[str] | None,
    durations: list[str] | None,
    **options: Any,
) -> dict[str, Any]:
    """Return the keyword arguments of `dotkit.fnirs.read` for the options that were given."""
    if wavelengths:
        options["wavelengths"] = parse_numbers(",".join(wavelengths), "--wavelength")
    if separations:
        options["separations"] = parse_labelled_numbers(",".join(separations), "--separation")
    if durations:
        options["durations"] = parse_labelled_numbers(",".join(durations), "--duration")
    return {name: value for name, value in options.items() if value is not None}
