"""Colours, colour scales and axis labels that figures, dashboards, scenes and reports share."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
import xarray as xr
from matplotlib import colormaps

INK, MUTED, GRID, ACCENT = "#1f2933", "#616e7c", "#e4e7eb", "#0b6e8a"
RED, BLUE, AMBER = "#c8323c", "#2166ac", "#d98200"
SERIES = (ACCENT, AMBER, "#7a4fa3", "#2e8b57", RED, MUTED)
CHROMO = {"HbO": RED, "HbR": BLUE}
# Red and blue are reserved for the haemoglobin maps under the optodes.
OPTODES = {"sources": "#f5b700", "detectors": "#12805c"}
SKIN = (232, 211, 194)

CSS = files(__package__).joinpath("style.css").read_text(encoding="utf-8")

_LEVEL_COUNT = 255


def format_axis_label(array: xr.DataArray) -> str:
    """Return an array's long name and units, such as "concentration (µM)"."""
    name = str(array.attrs.get("long_name", array.name or ""))
    units = array.attrs.get("units", "1")
    return name if units == "1" else f"{name} ({units})"


@dataclass(frozen=True)
class Scale:
    """A colour scale: diverging (RdBu) if ``low == -high``, otherwise sequential (inferno).

    Parameters
    ----------
    low, high
        Values at the ends of the scale, in the units of the data.
    label
        Label of the colour bar.

    Examples
    --------
    >>> from dotkit_widgets import Scale
    >>> Scale(-2, 2, "HbO (µM)").signed
    True
    """

    low: float
    high: float
    label: str = ""

    @classmethod
    def of(cls, *arrays: xr.DataArray, signed: bool = True) -> Scale:
        """Return the scale that spans all finite values of the arrays.

        Parameters
        ----------
        *arrays
            Arrays in the same units. The first gives the label.
        signed
            Whether the scale is symmetric about zero. Otherwise it starts at zero.

        Returns
        -------
        Scale
            Scale up to the largest magnitude, or up to 1 if all values are zero.
        """
        magnitudes = [np.abs(array.values[np.isfinite(array.values)]) for array in arrays]
        high = max(float(magnitude.max(initial=0)) for magnitude in magnitudes) or 1.0
        return cls(-high if signed else 0.0, high, format_axis_label(arrays[0]))

    @property
    def signed(self) -> bool:
        """Whether the scale is symmetric about zero."""
        return self.low == -self.high

    @property
    def palette(self) -> np.ndarray:
        """RGB colours from ``low`` to ``high``: uint8 with shape (255, 3)."""
        return _build_palette("RdBu_r" if self.signed else "inferno")

    @property
    def gradient(self) -> str:
        """The palette as a CSS background."""
        stops = self.palette[np.linspace(0, _LEVEL_COUNT - 1, 11).round().astype(int)]
        return f"linear-gradient(to right, #{', #'.join(rgb.tobytes().hex() for rgb in stops)})"

    @property
    def ticks(self) -> list[str]:
        """Tick labels for ``low``, the midpoint and ``high``."""
        values = (self.low, (self.low + self.high) / 2, self.high)
        return [f"{value:.3g}".replace("-", "−") for value in values]

    def levels(self, values: np.ndarray, threshold: float = 0.0) -> np.ndarray:
        """Quantise values to rows of `palette`.

        Parameters
        ----------
        values
            Values of any shape, in the units of the scale.
        threshold
            Fraction of the range from the origin (zero if signed, otherwise ``low``) to the end.

        Returns
        -------
        numpy.ndarray
            1-based uint8 row of each value; 0 for NaN and for values within ``threshold``.
        """
        fraction = (values - self.low) / (self.high - self.low)
        magnitude = np.abs(2 * fraction - 1) if self.signed else fraction
        levels = 1 + np.rint(np.clip(fraction, 0, 1) * (_LEVEL_COUNT - 1))
        return np.where(magnitude > threshold, levels, 0).astype(np.uint8)


@cache
def _build_palette(name: str) -> np.ndarray:
    rgb = colormaps[name].resampled(_LEVEL_COUNT)(np.arange(_LEVEL_COUNT))[:, :3]
    return np.rint(255 * rgb).astype(np.uint8)
