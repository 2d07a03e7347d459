"""The keyword arguments with which a recording is read."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

DataKind = Literal["intensity", "optical_density", "haemoglobin", "moments"]
StimulusValues = Literal["ignore", "amplitude", "condition"]


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of `dotkit.fnirs.read`, in types that JSON can hold."""

    run: int | None
    kind: DataKind | None
    length_unit: str | None
    time_unit: str | None
    concentration_unit: str | None
    separations: float | Mapping[str, float] | None
    wavelengths: Sequence[float] | None
    events: str | None
    durations: float | Mapping[str, float] | None
    stimulus_values: StimulusValues | None
    optical_density_base: str | float | None
