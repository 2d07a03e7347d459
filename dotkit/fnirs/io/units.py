"""Parsing of declared units, and inference of those that are missing or implausible."""

import re

import numpy as np

from dotkit.core.exceptions import InputError, emit_warning

_PREFIXES = {"": 1.0, "c": 1e-2, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12}
_PREFIXES |= {"centi": 1e-2, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9}


def _build_unit_table(names: str, factor: float) -> dict[str, float]:
    return {p + name: factor * size for p, size in _PREFIXES.items() for name in names.split()}


_MILLIMETRES = _build_unit_table("m meter meters metre metres", 1e3)
_SECONDS = _build_unit_table("s sec secs second seconds", 1) | {"min": 60.0, "minutes": 60.0}
_MICROMOLAR = _build_unit_table("m mol mole moles molar", 1e6)
_LITRES = {"l": 1.0, "liter": 1.0, "litre": 1.0, "dm3": 1.0, "m3": 1e3, "dl": 0.1}
_LITRES |= {"ml": 1e-3, "cm3": 1e-3, "mm3": 1e-6}
_UNSTATED = ("", "unknown", "none", "n/a", "na")

# The median channel of a probe for a human head, in mm. It spans a factor of ten, so that
# at most one unit fits.
_USUAL_MEDIAN_MM = (6.0, 60.0)
# No probe for a human head has a median and a longest channel under these.
_MIN_MEDIAN_MM, _MIN_LONGEST_MM = 5.0, 12.0
# No diffuse measurement, in any animal or phantom, has a median channel outside this range.
_POSSIBLE_MEDIAN_MM = (0.5, 150.0)
_HEAD_SIZE_MM = (60.0, 400.0)
# The SD of haemoglobin over time is under the first in mol/l, and over the second in µM.
_MAX_MOLAR_SD, _MIN_MICROMOLAR_SD = 1e-5, 5e-3
# Without a stated unit, a step of this size is as probably in ms as in s.
_MAX_STEP_S = 10.0
# Artinis stores the decimal logarithm of a 16-bit ratio, so this is its largest value.
_ARTINIS_MAX_DENSITY = np.log10(65535)
_LENGTH_UNIT_HINT = "Pass length_unit= (--length-unit) to override this."


def determine_length_scale(
    declared: str,
    user_value: str | None,
    distances: np.ndarray,
    head_size: float,
    is_unreliable: bool,
) -> float:
    """Return millimetres per stored unit, or NaN if the unit cannot be determined.

    ``distances`` and ``head_size``, the extent of the landmarks or 0, are in stored units. A
    small probe keeps its declared unit, unless its writer ``is_unreliable`` or its landmarks
    have the size of a human head in another unit.
    """
    if user_value is not None:
        return _get_unit_scale(user_value, _MILLIMETRES, "length_unit", "'mm', 'cm' or 'm'")
    scale = _MILLIMETRES.get(_normalise_unit(declared), np.nan)
    median, longest = np.median(distances), distances.max()

    def is_head_size(candidate_scale: float) -> bool:
        return _HEAD_SIZE_MM[0] < head_size * candidate_scale < _HEAD_SIZE_MM[1]

    is_small = median * scale < _MIN_MEDIAN_MM and longest * scale < _MIN_LONGEST_MM
    is_contradicted = is_small and (is_unreliable or is_head_size(10 * scale))
    is_possible = _POSSIBLE_MEDIAN_MM[0] < median * scale < _POSSIBLE_MEDIAN_MM[1]
    if is_head_size(scale) or (is_possible and not is_contradicted):
        return scale
    cause = "The file states no known length unit"
    if np.isfinite(scale):
        cause = (
            f"The file gives lengths in {declared}, which makes channels {median * scale:.3g} mm"
        )
    for unit in ("mm", "cm", "m"):
        if _USUAL_MEDIAN_MM[0] <= median * _MILLIMETRES[unit] < _USUAL_MEDIAN_MM[1]:
            emit_warning(
                f"{cause}. They were read as {unit}, for a median channel of "
                f"{median * _MILLIMETRES[unit]:.3g} mm. "
                f"{_LENGTH_UNIT_HINT}"
            )
            return _MILLIMETRES[unit]
    if is_possible:
        return scale
    emit_warning(f"{cause}, and no unit suits a head. Positions were left out. {_LENGTH_UNIT_HINT}")
    return np.nan


def determine_time_scale(declared: str, user_value: str | None, time: np.ndarray) -> float:
    """Return seconds per stored unit."""
    if user_value is not None:
        return _get_unit_scale(user_value, _SECONDS, "time_unit", "'s' or 'ms'")
    if _normalise_unit(declared) in _SECONDS:
        return _SECONDS[_normalise_unit(declared)]
    if len(time) > 1 and (step := np.median(np.diff(time))) >= _MAX_STEP_S:
        raise InputError(
            f"The time unit is {declared or 'missing'!r}, and a step of {step:g} could be in s or "
            "in ms. Pass time_unit= (--time-unit)."
        )
    emit_warning(
        f"The time unit is {declared or 'missing'!r}, so seconds were assumed. "
        "Pass time_unit= (--time-unit) to override this."
    )
    return 1.0


def determine_concentration_scale(
    declared: str, user_value: str | None, values: np.ndarray
) -> float:
    """Return µM per stored unit. ``values`` has a row for each time series."""
    if scale := _parse_concentration_unit(declared if user_value is None else user_value):
        return scale
    if user_value is not None:
        raise InputError(
            f"concentration_unit must be such as 'uM', 'mM' or 'M', got {user_value!r}."
        )
    if _normalise_unit(declared) not in _UNSTATED:
        raise InputError(
            f"The haemoglobin is in {declared!r}, which is not a concentration. Export it in µM, "
            "or pass concentration_unit= to take the numbers as one."
        )
    deviations = np.ma.masked_invalid(values).std(axis=1).filled(0)
    deviation = np.median(deviations[deviations > 0]) if deviations.any() else 1.0
    if _MAX_MOLAR_SD <= deviation <= _MIN_MICROMOLAR_SD:
        raise InputError(
            f"The haemoglobin has no unit, and its SD of {deviation:.2g} could be in mM, mM·mm or "
            "µM. Pass concentration_unit= (--concentration-unit)."
        )
    unit, scale = ("mol/l", 1e6) if deviation < _MAX_MOLAR_SD else ("µM", 1.0)
    emit_warning(
        f"The haemoglobin has no unit. From the size of its values it was read as {unit}. "
        "Pass concentration_unit= (--concentration-unit) to override this."
    )
    return scale


def _parse_concentration_unit(unit: str) -> float | None:
    """Return µM per unit, for molarity or an amount per volume such as "mmol/m^3"."""
    normalised = _normalise_unit(unit).replace("³", "3").replace("^", "")
    normalised = re.sub(
        r"[.*·](l|[dcm]?m)-([13])$", lambda m: f"/{m[1]}{m[2].strip('1')}", normalised
    )
    amount, _, volume = normalised.partition("/")
    if amount not in _MICROMOLAR or (volume and volume not in _LITRES):
        return None
    return _MICROMOLAR[amount] / _LITRES[volume or "l"]


def determine_density_base(
    declared: str, user_value: str | float | None, values: np.ndarray
) -> tuple[str, str]:
    """Return the base of optical densities, "e" or "10", and "user", "file" or "assumed".

    ``values`` has a row for each series, and ``declared`` is as in `RawRun`.
    """
    if user_value is not None:
        bases: dict[str | float, str] = {"e": "e", np.e: "e", "10": "10", 10: "10"}
        if user_value not in bases:
            raise InputError(f"optical_density_base must be 'e' or 10, got {user_value!r}.")
        return bases[user_value], "user"
    if declared in ("e", "10"):
        return declared, "file"
    finite = np.isfinite(values)
    if abs(np.max(values, where=finite, initial=0) - _ARTINIS_MAX_DENSITY) < 1e-4:
        return "10", "file"
    # For -log(I / mean I), the mean of base ** -density is exactly 1.
    if len(series := values[np.flatnonzero(finite.all(axis=1))[:16]]):
        natural, decimal = (np.median(abs((b**-series).mean(axis=1) - 1)) for b in (np.e, 10.0))
        if min(natural, decimal) < min(1e-3 * max(natural, decimal), 1e-6):
            return "e" if natural < decimal else "10", "file"
    if declared != "conventional":
        emit_warning(
            "The file does not state the base of its optical density, so e was assumed. If it is "
            "10, as from Artinis and FieldTrip, pass optical_density_base=10."
        )
    return "e", "assumed"


def _get_unit_scale(unit: str, scales: dict[str, float], option: str, examples: str) -> float:
    if _normalise_unit(unit) not in scales:
        raise InputError(f"{option} must be a unit such as {examples}, got {unit!r}.")
    return scales[_normalise_unit(unit)]


def _normalise_unit(unit: str) -> str:
    # Case folding also turns the micro sign into the Greek letter.
    return "".join(str(unit).casefold().replace("μ", "u").split())
