"""The computation for each tab of the ``forward`` dashboard."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dotkit import geometry, light
from dotkit_widgets import markup
from dotkit_widgets.figures import forward as figures
from dotkit_widgets.figures.canvas import Canvas

Point = tuple[float, ...]
CHANNEL, DEPTH, COMPARE, MONTAGE = "Channel", "Depth and separation", "Engines", "Montage"
SEPARATIONS_MM = (8, 15, 22, 30, 37, 45)
DESIGN_SECONDS = 1.0


@dataclass(frozen=True)
class Model:
    """A forward model: head, wavelength, engine, and scale factors for one tissue's properties."""

    head: geometry.Head
    wavelength: float
    engine: light.Engine
    tissue: str
    absorption: float
    scattering: float

    @property
    def options(self) -> dict[str, Any]:
        """The engine and properties, as the functions of `dotkit.light` take them."""
        properties = light.tissue_properties([self.wavelength])
        properties["mua"].loc[self.tissue] *= self.absorption
        properties["musp"].loc[self.tissue] *= self.scattering
        return {"engine": self.engine, "properties": properties}


@dataclass(frozen=True, eq=False)
class Result:
    """One tab's result. The channel tab draws ``data``; the others display the HTML ``page``."""

    tab: str
    probe: geometry.Probe
    data: xr.Dataset
    figure: Canvas | None = None
    page: str = ""


def compute_channel(model: Model, pair: tuple[Point, Point]) -> Result:
    """Compute one channel's sensitivity profile (banana)."""
    optodes = ([position] for position in pair)
    probe = geometry.at_landmarks(
        model.head, *optodes, wavelengths=[model.wavelength], distances=(0, 80)
    )
    return Result(
        CHANNEL, probe, light.banana(model.head, probe, model.wavelength, **model.options)
    )


def compute_depth_profile(model: Model, pair: tuple[Point, Point]) -> Result:
    """Compute the depth sensitivity at several separations along the pair's line."""
    probe = geometry.in_line(model.head, *pair, SEPARATIONS_MM, wavelengths=[model.wavelength])
    layers, tissues = (
        light.sensitivity(model.head, probe, on=on, **model.options)[0]
        for on in ("depth", "tissue")
    )
    figure = figures.depth_and_separation(probe, layers, tissues)
    data = xr.Dataset({"by_depth": layers.reset_coords(drop=True), "by_tissue": tissues})
    return Result(DEPTH, probe, data, figure, markup.image(figure.png(), DEPTH))


def compare_engines(channels: dict[str, Result]) -> Result:
    """Compare one channel's sensitivity between two engines."""
    bananas = {name: item.data for name, item in channels.items()}
    figure = figures.slices(bananas, title="One channel by two engines")
    first, second = (item.cortex for item in bananas.values())
    is_sensitive = (first > 0) & (second > 0)
    correlation = xr.corr(first[is_sensitive], second[is_sensitive]).item()
    note = f"On the cortex the two correlate at {correlation:.3f}."
    page = markup.join(
        [
            markup.image(figure.png(), COMPARE),
            markup.paragraph(note),
            tabulate_path_lengths(bananas),
        ]
    )
    maps = [item[["cortex", "path"]] for item in bananas.values()]
    data = xr.concat(maps, "engine", combine_attrs="drop_conflicts").assign_coords(
        engine=list(bananas)
    )
    return Result(COMPARE, next(iter(channels.values())).probe, data, figure, page)


def design_montage(
    model: Model, pair: tuple[Point, Point], sources: int, detectors: int, max_distance: float
) -> Result:
    """Optimise a montage for the cortex under the pair, and compare it with double density."""
    head, nm = model.head, [model.wavelength]
    options = model.options
    centre = geometry.scalp_point(head, np.mean(pair, axis=0))
    target = geometry.vertices_near(head, centre, 12)
    design = light.optimal_montage(
        head,
        target,
        sources=sources,
        detectors=detectors,
        distances=(15, max_distance),
        wavelengths=nm,
        seconds=DESIGN_SECONDS,
        **options,
    )
    probes = {
        "Designed": design.probe,
        "Double density": geometry.double_density(head, centre, wavelengths=nm),
    }
    maps = {name: light.sensitivity(head, probe, **options) for name, probe in probes.items()}
    rows = [
        (
            name,
            len(p.sources),
            len(p.detectors),
            len(p.pairs),
            float(p.distances.max()),
            float(maps[name].reindex(vertex=target).sum()),
        )
        for name, p in probes.items()
    ]
    columns = ["montage", "sources", "detectors", "channels", "longest (mm)", "in the target (mm)"]
    figure = figures.montage(head, design.probe, maps["Designed"], target)
    optimality = (
        "It is proven optimal." if design.optimal else "It is the best found, not proven optimal."
    )
    note = (
        f"The target is the cortex under the channel; the forward model is diffusion. {optimality}"
    )
    table = markup.table(pd.DataFrame(rows, columns=columns))
    page = markup.join([markup.image(figure.png(), MONTAGE), markup.paragraph(note), table])
    optodes = design.probe.optodes
    positions = (("optode", "axis"), np.array(list(optodes.values())), {"units": "mm"})
    data = xr.Dataset(
        {"sensitivity": maps["Designed"], "position": positions},
        {"optode": list(optodes), "axis": list("xyz")},
    )
    return Result(MONTAGE, design.probe, data, figure, page)


def tabulate_path_lengths(bananas: dict[str, xr.Dataset]) -> str:
    """Return a table of partial path lengths in mm."""
    table = pd.DataFrame({name: banana.path.to_series() for name, banana in bananas.items()}).T
    notes = [
        markup.paragraph(
            f"Sampling error on the cortex: {banana.sampling_error.item():.1%}", "muted"
        )
        for banana in bananas.values()
        if "sampling_error" in banana
    ]
    return markup.join([markup.table(table.reset_index(names="Path (mm)")), *notes])
