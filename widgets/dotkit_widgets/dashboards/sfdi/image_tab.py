"""The SFDI dashboard's second tab: a map, its uncertainty, and the mean of a drawn region."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import panel as pn
import param
import xarray as xr
from bokeh.events import SelectionGeometry
from bokeh.models import BoxSelectTool, ColumnDataSource, DataRange1d, LassoSelectTool

from dotkit import sfdi
from dotkit.core.exceptions import InputError
from dotkit_widgets import markup
from dotkit_widgets.drawing.sfdi import compute_colour_range
from dotkit_widgets.parts.heat_map import HeatMap, compute_outer_edges
from dotkit_widgets.parts.layout import Text, column, row

Corners = tuple[tuple[float, ...], tuple[float, ...]]
_MAX_DISPLAY_PIXELS = 700
_CAVEAT = "The SDs are of noise alone, and take the tissue there to be uniform."
_NO_CORRELATION = (
    "A region's error bar needs the noise's spatial correlation. Choose a file under “Fitted "
    "noise”, or “One per 2 mm (paper)” under “Independent pixels”."
)


@dataclass(frozen=True, eq=False)
class Image:
    reflectance: xr.DataArray
    noise: xr.Dataset | xr.DataArray
    model: sfdi.Model
    maps: xr.Dataset


def compute_image(
    reflectance: xr.DataArray, noise: xr.Dataset | xr.DataArray, model: sfdi.Model
) -> Image:
    """Invert the reflectance, and unmix chromophores if there are several wavelengths."""
    maps = _add_chromophores(sfdi.invert(reflectance, model=model, noise=noise))
    return Image(reflectance, noise, model, maps)


def get_quantities(result: xr.Dataset) -> dict[str, tuple[xr.DataArray, xr.DataArray]]:
    """Return each quantity and its SD, by display name."""
    maps_by_name = {}
    if "concentration" in result:
        maps_by_name["Saturation"] = result.saturation, result.saturation_sd
        maps_by_name["Total haemoglobin"] = result.total, result.total_sd
        for name in result.chromo.values.tolist():
            selected = result.sel(chromo=name)
            maps_by_name[name] = selected.concentration, selected.concentration_sd
    for name, symbol in (("mua", "μa"), ("musp", "μs′")):
        for index in range(result.sizes.get("wavelength", 1)):
            selected = result.isel(wavelength=index, missing_dims="ignore")
            suffix = (
                f" at {selected.wavelength.item():g} nm" if "wavelength" in selected.coords else ""
            )
            maps_by_name[symbol + suffix] = selected[name], selected[f"{name}_sd"]
    return maps_by_name


def summarise_region(
    image: Image, corners: Corners | None, variant: Literal["default", "original"]
) -> str:
    """Return a table of a region's means, or a note that explains why there is none."""
    if variant == "default" and not isinstance(image.noise, xr.Dataset):
        return markup.paragraph(_NO_CORRELATION, "note")
    x, y = corners or get_default_outline(image.maps)
    try:
        region = sfdi.polygon(image.reflectance, x=x, y=y)
        mean = sfdi.region_mean(
            image.reflectance, region, noise=image.noise, model=image.model, variant=variant
        )
    except InputError as error:
        return markup.paragraph(str(error), "note")
    rows = [
        (_format_title(name, value), value.item(), sd.item())
        for name, (value, sd) in get_quantities(_add_chromophores(mean)).items()
    ]
    frame = pd.DataFrame(rows, columns=["Region", "Mean", "SD"])
    pixel_text = f"{int(mean.pixels.min()):,} pixels, worth {mean.effective_pixels.mean():,.0f}"
    return markup.paragraph(
        f"The region holds {pixel_text} independent ones. {_CAVEAT}"
    ) + markup.row(*(markup.table(frame[start : start + 4]) for start in range(0, len(frame), 4)))


def get_default_outline(maps: xr.Dataset) -> Corners:
    """Return the rectangle that is used until a region is drawn."""
    left, right = np.quantile(maps.x.values, [0.25, 0.35]).tolist()
    top, bottom = np.quantile(maps.y.values, [0.3, 0.42]).tolist()
    return (left, right, right, left), (top, top, bottom, bottom)


def _add_chromophores(properties: xr.Dataset) -> xr.Dataset:
    is_multispectral = properties.sizes.get("wavelength", 1) > 1
    return properties.assign(sfdi.chromophores(properties)) if is_multispectral else properties


def _format_title(name: str, array: xr.DataArray) -> str:
    return name if array.units == "1" else f"{name} ({array.units})"


class ImageTab(pn.viewable.Viewer):
    """``corners`` are the x and the y of the outline that was last drawn."""

    corners = param.Parameter(None)

    def __init__(self) -> None:
        super().__init__()
        self._outline = ColumnDataSource({"x": [], "y": []})
        shared = {
            "x_range": DataRange1d(range_padding=0),
            "y_range": DataRange1d(range_padding=0, flipped=True),
        }
        self._maps = [
            HeatMap(
                "x",
                "y",
                height=360,
                tools="",
                toolbar_location="above",
                match_aspect=True,
                **shared,
            )
            for _ in range(2)
        ]
        for heat_map in self._maps:
            heat_map.chart.patch(
                source=self._outline, fill_alpha=0, line_color="white", line_width=2
            )
            # A selection tool requires a renderer, so it gets an empty one.
            options = {"renderers": [heat_map.chart.scatter([], [])], "continuous": False}
            lasso = LassoSelectTool(**options)
            heat_map.chart.add_tools(lasso, BoxSelectTool(**options))
            heat_map.chart.toolbar.update(active_drag=lasso, autohide=False)
            heat_map.chart.css_classes = ["image-map"]
            heat_map.chart.on_event(SelectionGeometry, self._on_selection)
            for axis_range in shared.values():  # The outline must not affect the axis ranges.
                axis_range.renderers = heat_map.chart.renderers[:1]
        self.summary, self._source = Text(), Text()
        self._displayed: tuple[Image, str] | None = None

    def __panel__(self) -> pn.Column:
        maps = row(*(heat_map.chart for heat_map in self._maps))
        return column(maps, self._source, self.summary)

    def _on_selection(self, event: SelectionGeometry) -> None:
        shape = event.geometry
        if event.final and shape["type"] == "rect":
            x0, x1, y0, y1 = (shape[name] for name in ("x0", "x1", "y0", "y1"))
            self.corners = (x0, x1, x1, x0), (y0, y0, y1, y1)
        elif event.final:
            self.corners = tuple(shape["x"]), tuple(shape["y"])

    def show(self, image: Image, name: str) -> None:
        """Draw one quantity, and the outline."""
        maps = image.maps
        self._outline.data = dict(zip("xy", self.corners or get_default_outline(maps), strict=True))
        if self._displayed == (image, name):
            return
        self._displayed = image, name
        step = -(-max(maps.sizes["x"], maps.sizes["y"]) // _MAX_DISPLAY_PIXELS)
        unit = maps.x.attrs.get("units", "pixels")
        titles = name, "Its SD"
        for heat_map, title, array in zip(
            self._maps, titles, get_quantities(maps)[name], strict=True
        ):
            values = array.sortby(["y", "x"]).transpose("y", "x").values[::step, ::step]
            heat_map.show(
                values,
                compute_outer_edges(maps.x.values),
                compute_outer_edges(maps.y.values),
                compute_colour_range(values),
            )
            heat_map.chart.title.text = _format_title(title, array)
            heat_map.chart.xaxis.axis_label, heat_map.chart.yaxis.axis_label = (
                f"x ({unit})",
                f"y ({unit})",
            )
        masked_count = int((maps.flag == 2).sum())
        text = (
            f"Drag on a map to draw a region. Grey pixels: {int(maps.outside):,} outside the "
            f"table, {masked_count:,} masked, over all wavelengths. Noise model: "
            f"{maps.noise_model}."
        )
        self._source.set(markup.paragraph(text, "muted"))
