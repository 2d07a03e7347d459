"""The ``sfdi`` dashboard: controls and computation."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import panel as pn
import xarray as xr
from numpy.typing import ArrayLike

from dotkit import sfdi
from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.netcdf import load
from dotkit.core.xarray_utils import require_dims
from dotkit.sfdi.forward.models import ModelName
from dotkit_widgets import figures
from dotkit_widgets.dashboards.sfdi.cramer_rao_tab import Bounds, BoundsTab, compute_bounds
from dotkit_widgets.dashboards.sfdi.image_tab import (
    Corners,
    Image,
    ImageTab,
    compute_image,
    get_quantities,
    summarise_region,
)
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.dashboard import Dashboard
from dotkit_widgets.parts.data_sources import Source
from dotkit_widgets.parts.file_chooser import FileChooser
from dotkit_widgets.parts.worker import cache_stage

BOUNDS, IMAGE = "Bounds", "Image"


@dataclass(frozen=True, eq=False)
class Result:
    bounds: Bounds
    image: Image
    summary: str


@cache
def _get_example() -> tuple[xr.DataArray, xr.Dataset]:
    """Return the reflectance of simulated frames, and the noise fitted to a simulated phantom."""
    tissue = sfdi.example_tissue()
    block = sfdi.reflectance(xr.full_like(tissue.mua, 0.012), 1.5, [0, 0.1])
    scenes = block, block, sfdi.reflectance(tissue.mua, tissue.musp, [0, 0.1])
    reference, *rest = (
        sfdi.demodulate(sfdi.simulate_frames(scene, seed=seed), dark=64)
        for seed, scene in enumerate(scenes)
    )
    phantom, skin = (
        sfdi.calibrate(amplitude, reference, mua=0.012, musp=1.5) for amplitude in rest
    )
    return skin, sfdi.fit_noise(phantom)


def _load_source(source: Source, role: str) -> xr.DataArray | xr.Dataset:
    return source.read(load) if source else _get_example()[role == "noise"]


def _scale_inferred_noise(fx: ArrayLike, planar: float) -> xr.DataArray:
    """Return the inferred noise model, scaled to the relative SD ``planar`` at fx = 0."""
    inferred = sfdi.inferred_noise(fx)
    return inferred.copy(data=inferred.values * planar / sfdi.inferred_noise([0]).item())


def _compute_slider_bounds(
    fx: tuple[float, ...], planar: float, model: ModelName, point: tuple[float, float]
) -> Bounds:
    return compute_bounds(_scale_inferred_noise(fx, planar), model, point)


class App(Dashboard):
    """``reflectance`` is calibrated, over ``fx, y, x``; ``noise`` is from `fit_noise`."""

    result: Result

    def __init__(
        self, reflectance: xr.DataArray | None = None, noise: xr.Dataset | None = None
    ) -> None:
        super().__init__()
        self._bounds, self._read = cache_stage(_compute_slider_bounds), cache_stage(_load_source, 2)
        self._image, self._summarise = (
            cache_stage(self._compute_image),
            cache_stage(summarise_region),
        )
        self._drawn_bounds: Bounds | None = None

        slider, select = pn.widgets.FloatSlider, pn.widgets.Select
        steps = {"step": 0.005, "format": "0.000"}
        self.low = slider(label="Lower fx (1/mm)", value=0, start=0, end=0.2, **steps)
        self.high = slider(label="Higher fx (1/mm)", value=0.1, start=0.01, end=0.5, **steps)
        self.count = pn.widgets.IntSlider(label="Frequencies", value=2, start=2, end=13)
        self.planar = slider(
            label="Noise at fx 0", value=0.015, start=0.001, end=0.04, step=0.001, format="0.0%"
        )
        models = {"Monte Carlo": "monte_carlo", "Diffusion": "diffusion"}
        self.model = select(label="Model", options=models)
        self.source = FileChooser("Calibrated reflectance", ("*.nc",), reflectance)
        self.noise = FileChooser("Fitted noise", ("*.nc",), noise, "Automatic")
        self.frame = pn.widgets.IntSlider(label="Frame", start=0, end=1, visible=False)
        self.quantity = select(label="Map")
        counts = {"From the noise's correlation": "default", "One per 2 mm (paper)": "original"}
        self.variant = select(label="Independent pixels", options=counts)
        self.bounds, self.image = BoundsTab(), ImageTab()
        self.arrange(
            inputs={"point": self.bounds.param.point, "corners": self.image.param.corners},
            views=[self.quantity],
            sidebar={
                "Bounds": [self.low, self.high, self.count, self.planar, self.model],
                "Image": [self.source, self.noise, self.frame, self.quantity, self.variant],
            },
            main={BOUNDS: self.bounds, IMAGE: self.image},
        )

    def compute(
        self,
        low: float,
        high: float,
        count: int,
        planar: float,
        model: ModelName,
        point: tuple[float, float],
        source: Source,
        noise: Source,
        frame: int,
        variant: Literal["default", "original"],
        corners: Corners | None,
    ) -> Result:
        if high - low < 1e-3:
            raise InputError(f"“Higher fx” must exceed “Lower fx”, {low:g}, got {high:g}.")
        fx = tuple(round(low + (high - low) * i / (count - 1), 6) for i in range(count))
        # Only the example comes with a fitted noise.
        uses_slider_noise = noise is None and source is not None
        image = self._image(source, planar if uses_slider_noise else noise, frame)
        summary = self._summarise(image, corners, variant)
        return Result(self._bounds(fx, planar, model, point), image, summary)

    def _compute_image(self, source: Source, noise: Source | float, frame: int) -> Image:
        with prefix_error_source(getattr(source, "name", None)):
            reflectance = self._read(source, "reflectance")
            require_dims(reflectance, "fx", "y", "x", name="reflectance")
            assert isinstance(reflectance, xr.DataArray)
            frame_count = reflectance.sizes.get("time", 1)
            reflectance = reflectance.isel(
                time=min(frame, frame_count - 1), missing_dims="ignore"
            ).compute()
            if extra := set(reflectance.dims) - {"wavelength", "fx", "y", "x"}:
                raise InputError(
                    "reflectance must have only the dimensions time, wavelength, fx, y and x, "
                    f"got also {format_list(extra)}."
                )
            fitted = (
                _scale_inferred_noise(reflectance.fx.values, noise)
                if isinstance(noise, float)
                else self._read(noise, "noise")
            )
            reflectance = reflectance.assign_attrs(frames=frame_count)
            return compute_image(reflectance, fitted, sfdi.calibration_model(reflectance))

    def show(self) -> None:
        image = self.result.image
        self.simulated = bool(image.reflectance.attrs.get("simulated"))
        frame_count = image.reflectance.attrs["frames"]
        frame = min(self.frame.value, frame_count - 1)
        self.frame.param.update(end=max(frame_count - 1, 1), value=frame, visible=frame_count > 1)
        names = list(get_quantities(image.maps))
        selected_name = self.quantity.value if self.quantity.value in names else names[0]
        self.quantity.param.update(options=names, value=selected_name)
        self.image.summary.set(self.result.summary)

    def redraw(self) -> None:
        if self._drawn_bounds is not self.result.bounds:
            self._drawn_bounds = self.result.bounds
            self.bounds.show(self.result.bounds)
        self.image.show(self.result.image, self.quantity.value)

    def dataset(self) -> xr.Dataset:
        return self.result.image.maps if self.tab == IMAGE else self.result.bounds.maps

    def describe_source(self) -> str:
        return super().describe_source() if self.tab == IMAGE else "bounds"

    def figure(self) -> Canvas:
        if self.tab == BOUNDS:
            maps = self.result.bounds.maps
            title = f"Reduced Cramér-Rao bounds for fx = {maps.frequencies}"
            return figures.sfdi.bound_maps(maps, title=title)
        name = self.quantity.value
        value, sd = get_quantities(self.result.image.maps)[name]
        pair = {name: value, f"SD of {name}": sd}
        return figures.sfdi.image_maps(pair, columns=2, simulated=self.simulated)
