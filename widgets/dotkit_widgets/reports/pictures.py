"""Images for reports, embedded as PNG."""

import io
from collections.abc import Iterator

import numpy as np
import xarray as xr
from markupsafe import Markup
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from dotkit_widgets import markup
from dotkit_widgets.drawing import multiecho as drawing
from dotkit_widgets.figures.canvas import new_figure
from dotkit_widgets.figures.multiecho import draw_component_curves
from dotkit_widgets.style import Scale

_BACKGROUND_RGB = (223, 227, 232)


def render_component_map(weights: xr.DataArray) -> Markup:
    """Return a mosaic of a component's map, with one pixel for each voxel, and its colour bar."""
    mosaic, aspect = drawing.build_mosaic(weights, columns=8)
    limit = drawing.compute_colour_limit(weights)
    scale = Scale(-limit, limit, "standardised amplitude")
    image = Image.fromarray(scale.levels(mosaic[::-1], threshold=-1))
    image.putpalette([*_BACKGROUND_RGB, *scale.palette.ravel()])
    tag = Markup('<img style="width: 100%; aspect-ratio: {}; image-rendering: pixelated" src="{}">')
    ratio = mosaic.shape[1] / mosaic.shape[0] / aspect
    return tag.format(ratio, markup.encode_png_data_url(_encode_png(image))) + markup.colour_bar(
        scale
    )


def render_component_curves(result: xr.Dataset) -> Iterator[Markup]:
    """Yield each component's time course, spectrum and dependence on echo time.

    A new figure for each component would take longer than the denoising. One figure is therefore
    blitted, and its time course and spectrum axes have the same limits for all components.
    """
    components = [result.isel(component=index) for index in range(result.sizes["component"])]
    curves = [drawing.compute_component_curves(component) for component in components]
    figure, axes = new_figure(1, 3, size=(9, 2.3), gridspec_kw={"wspace": 0.08})
    draw_component_curves(list(axes), components[0])
    for index in (0, 1):
        axes[index].update_datalim(np.concatenate([np.c_[curve[index]] for curve in curves]))
        axes[index].autoscale_view()
    lines = [line for panel in axes for line in panel.lines]
    animated_artists = [lines[0], lines[1], axes[2]]
    for artist in animated_artists:
        artist.set_animated(True)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for component_curves in curves:
        for line, curve in zip(lines, component_curves, strict=True):
            line.set_data(*curve)
        axes[2].relim()
        axes[2].autoscale_view()
        canvas.restore_region(background)
        for artist in animated_artists:
            figure.draw_artist(artist)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        png = _encode_png(image.quantize(64, Image.Quantize.FASTOCTREE))
        yield markup.image(png, "Time course, spectrum and dependence on echo time")


def _encode_png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "png", compress_level=3)
    return file.getvalue()
