"""The ``recording`` dashboard's text fields, by the library parameter that each one sets."""

from dotkit.core.option_parsing import (
    convert_zero_cutoffs,
    parse_count,
    parse_interval,
    parse_labelled_numbers,
    parse_number,
    parse_numbers,
)
from dotkit_widgets.parts.option_fields import Field


def _parse_word(text: str, _: str) -> str:
    return text


def _parse_band(text: str, name: str) -> tuple[float | None, float | None] | None:
    return None if text == "0" else convert_zero_cutoffs(parse_interval(text, name))


def _parse_optional_number(text: str, name: str) -> float | None:
    return parse_number(text, name) or None


READING_FIELDS = {
    "run": Field("Run", parse_count, "1 is the first"),
    "kind": Field("Kind of data", _parse_word, "intensity, optical_density"),
    "length_unit": Field("Length unit", _parse_word, "mm, cm or m"),
    "time_unit": Field("Time unit", _parse_word, "s or ms"),
    "concentration_unit": Field("Concentration unit", _parse_word, "uM, mM or M"),
    "optical_density_base": Field("Base of optical density", _parse_word, "e or 10"),
    "wavelengths": Field("Wavelengths (nm)", parse_numbers, "such as 690, 830"),
    "separations": Field("Separations (mm)", parse_labelled_numbers, "30, or S1D1=30, S1D2=8"),
    "durations": Field("Event durations (s)", parse_labelled_numbers, "10, or left=10, right=5"),
    "stimulus_values": Field("Event values", _parse_word, "ignore, amplitude, condition"),
}
ANALYSIS_FIELDS = {
    "max_distance": Field("Longest channel (mm)", parse_number, "default"),
    "min_variation": Field("Minimum variation (fraction)", parse_number, "default"),
    "max_bad_fraction": Field("Maximum bad time (fraction)", parse_number, "default"),
    "short_distance": Field("Short channels under (mm)", _parse_optional_number, "0 for none"),
    "band": Field("Pass band (Hz)", _parse_band, "0.01, 0.1"),
    "window": Field("Epoch window (s)", parse_interval, "-8, 22"),
}
