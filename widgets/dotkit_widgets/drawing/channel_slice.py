"""A slice through a channel's sensitivity profile, with tissue boundaries and labels."""

from typing import Literal

import numpy as np
import xarray as xr
from contourpy import contour_generator
from scipy import ndimage

from dotkit.core.provenance import decode_attribute
from dotkit.core.validation import require_choice
from dotkit_widgets.style import Scale, format_axis_label

type SliceVariable = Literal["density", "fluence"]

# Fixed limits of log10, so that colours are comparable as optodes move.
LOG_RANGES = {"density": (-4.0, 0.0), "fluence": (-8.0, 0.0)}
_MIN_LABELLED_THICKNESS_PIXELS = 4


class ChannelSlice:
    """One variable of a result of `dotkit.light.banana`, with the tissues' borders and names."""

    def __init__(self, banana: xr.Dataset, show: str) -> None:
        require_choice("show", show, LOG_RANGES)
        low, high = LOG_RANGES[show]
        self.scale = Scale(low, high, f"log₁₀ of {format_axis_label(banana[show])}")
        labels, along, below = banana.label.values, banana.along.values, banana.below.values
        self.log_values = np.where(labels > 0, np.log10(banana[show].values.clip(10**low)), np.nan)
        self.optodes = np.array([-0.5, 0.5]) * banana.attrs["distance"]
        self.borders: list[np.ndarray] = []
        self.names: dict[str, tuple[float, float]] = {}
        tissues = banana.attrs["tissues"]  # JSON text in results stored by 0.1.0.
        for label, name in decode_attribute(tissues).items():
            inside = (labels >= int(label)) & (int(label) > 1)  # The scalp's outline needs no line.
            smoothed_mask = ndimage.gaussian_filter(inside * 1.0, 1.2)
            self.borders += map(
                np.asarray, contour_generator(along, below, smoothed_mask).lines(0.5)
            )
            rows = np.flatnonzero(labels[:, 8] == int(label))
            runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
            if len(run := max(runs, key=len)) >= _MIN_LABELLED_THICKNESS_PIXELS:
                self.names[name] = along[4], below[run].mean()
