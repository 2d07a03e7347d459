"""PyVista scenes for notebooks. The browser draws them, so the kernel needs no OpenGL."""

import sys
from typing import Any

import numpy as np
import pyvista as pv
import xarray as xr
from markupsafe import Markup
from matplotlib.colors import ListedColormap

from dotkit.geometry.head_model.head import Head
from dotkit.geometry.mesh.closest_point import normalise_vectors
from dotkit.geometry.probes.probe import Probe
from dotkit_widgets.drawing.channel_slice import ChannelSlice, SliceVariable
from dotkit_widgets.drawing.surface_views import (
    choose_view_direction,
    compute_grey_levels,
    get_vertex_positions,
    get_view_direction,
)
from dotkit_widgets.style import OPTODES, SKIN

_OPTODE_RADIUS_MM = 2.5
_HEAD_DISTANCE_MM, _SLICE_DISTANCE_MM = 560, 330
_OPACITY_OVER_SLICE = {"cortex": 0.2, "scalp": 0.15}


def head_scene(head: Head, probe: Probe | None = None) -> pv.Plotter:
    """Build a 3-D scene of the cortex under a translucent scalp.

    Parameters
    ----------
    head
        Head model.
    probe
        Probe registered to ``head``. Its optodes are drawn as spheres.

    Returns
    -------
    pyvista.Plotter
        Off-screen plotter, in mm. Add meshes to it, then pass it to `show_scene`.
    """
    with pv.vtk_verbosity("error"):  # VTK warns of a missing display, which is not needed.
        plotter = pv.Plotter(off_screen=True)
    plotter.set_background("white")
    cortex = pv.PolyData.from_regular_faces(
        get_vertex_positions(head.cortex, "pial"), head.cortex.faces
    )
    grey = np.repeat(compute_grey_levels(head.cortex)[:, None], 3, axis=1)
    plotter.add_mesh(cortex, scalars=grey, rgb=True, smooth_shading=True, name="cortex")
    scalp = pv.PolyData.from_regular_faces(head.scalp.vertices, head.scalp.faces)
    plotter.add_mesh(
        scalp, color=SKIN, opacity=0.3, smooth_shading=True, culling="back", name="scalp"
    )
    side = get_view_direction("left")
    if probe is not None:
        side = choose_view_direction(head.cortex, np.array([*probe.optodes.values()]))
        for kind, colour in OPTODES.items():
            centres = pv.PolyData(np.array([*getattr(probe, kind).values()]))
            sphere = pv.Sphere(radius=_OPTODE_RADIUS_MM, theta_resolution=12, phi_resolution=12)
            spheres = centres.glyph(geom=sphere, scale=False, orient=False)
            plotter.add_mesh(spheres, color=colour, smooth_shading=True, name=kind)
    centre = np.array(scalp.center)
    plotter.camera_position = [centre + _HEAD_DISTANCE_MM * side, centre, (0, 0, 1)]
    return plotter


def fluence_scene(
    head: Head, probe: Probe, banana: xr.Dataset, show: SliceVariable = "fluence"
) -> pv.Plotter:
    """Build a 3-D scene of a slice through a channel, inside a translucent head.

    Parameters
    ----------
    head
        Head model.
    probe
        Probe registered to ``head``.
    banana
        Result of `dotkit.light.banana`.
    show
        Variable that colours the slice, on a logarithmic scale.

    Returns
    -------
    pyvista.Plotter
        Off-screen plotter, in mm, for `show_scene`.
    """
    section = ChannelSlice(banana, show)
    points = np.stack([banana[axis].values for axis in "xyz"], axis=-1)
    centre, inward = points.mean(axis=(0, 1)), normalise_vectors(points[-1, 0] - points[0, 0])
    normal = normalise_vectors(np.cross(points[0, -1] - points[0, 0], inward))
    # View from the side where less of the head occludes the slice.
    normal *= np.sign((centre - head.cortex.vertices.mean(axis=0)) @ normal) or 1

    plotter = head_scene(head, probe)
    for name, opacity in _OPACITY_OVER_SLICE.items():
        plotter.actors[name].prop.opacity, plotter.actors[name].prop.culling = opacity, "back"
    grid = pv.StructuredGrid(*np.moveaxis(points, -1, 0)[..., None])
    values = section.log_values.ravel(order="F")
    grid["light"] = np.nan_to_num(values)
    slice_mesh = grid.extract_points(np.isfinite(values), adjacent_cells=False)
    plotter.add_mesh(
        slice_mesh,
        scalars="light",
        cmap=ListedColormap(section.scale.palette / 255),
        clim=(section.scale.low, section.scale.high),
        lighting=False,
        scalar_bar_args={"title": f"{section.scale.label}, simulated", "color": "black"},
        name="slice",
    )
    eye = centre + _SLICE_DISTANCE_MM * normalise_vectors(normal - 0.2 * inward)
    plotter.camera_position = [eye, centre + 30 * inward, -inward]
    return plotter


def show_scene(plotter: pv.Plotter, *, height: int = 460) -> Any:
    """Export a scene as an interactive notebook output.

    The output embeds the scene, so it needs no second port, proxy or OpenGL in the kernel.

    Parameters
    ----------
    plotter
        The scene. Later changes to it do not affect the output.
    height
        Height in pixels.

    Returns
    -------
    IPython.display.HTML
        Output to display as the last line of a cell.
    """
    from IPython.display import HTML

    # Otherwise trame tries to download a WebAssembly build of VTK, which this never uses.
    sys.modules.setdefault("trame.widgets.vtklocal", None)  # type: ignore[arg-type]
    with pv.vtk_verbosity("error"):
        page = plotter.trame.export_html(None).getvalue()
    frame = Markup(
        '<div><iframe srcdoc="{}" style="width: 100%; height: {}px; border: 0"></iframe></div>'
    )
    return HTML(str(frame.format(page, height)))
