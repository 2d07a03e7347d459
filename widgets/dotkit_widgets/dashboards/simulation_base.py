"""The base of the dashboards that reconstruct a simulated generator."""

from functools import cache, lru_cache

import panel as pn
import xarray as xr

from dotkit import validation
from dotkit.inverse.registry import INVERSE_METHODS
from dotkit.validation.source_patches import Shape
from dotkit_widgets import markup
from dotkit_widgets.drawing.surface_views import choose_view_direction
from dotkit_widgets.figures import validation as figures
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.cortex_view import CortexView
from dotkit_widgets.parts.dashboard import Dashboard
from dotkit_widgets.parts.layout import Text

METHOD_LABELS = tuple(INVERSE_METHODS[name].label for name in ("minimum_norm", "mem"))


@cache
def get_simulation_setup(mismatch: bool = False) -> validation.Bench:
    """Return the montage of Cai et al. (2022) on the atlas, shared by all sessions."""
    return validation.build_bench(mismatch=mismatch)


@cache
def find_central_seed(layer: str) -> int:
    """Return the seed vertex of ``layer`` with the highest total sensitivity."""
    seeds = validation.seeds(get_simulation_setup(), {layer: 30})
    total_sensitivity = (
        get_simulation_setup().sensitivity.sum(["wavelength", "channel"]).sel(vertex=seeds.values)
    )
    return int(total_sensitivity.idxmax("vertex"))


@lru_cache(maxsize=32)
def simulate_generator(
    vertex: int,
    extent: int,
    snr: float,
    shape: Shape = "disc",
    mismatch: bool = False,
    seed: int = 0,
) -> xr.Dataset:
    """Simulate a recording. It is cached, since most controls change only the method."""
    region = validation.generator(
        get_simulation_setup(mismatch), vertex, extent, shape=shape, seed=seed
    )
    return validation.simulate(get_simulation_setup(mismatch), region, snr, seed=seed)


class SimulationDashboard(Dashboard):
    """Truth, minimum norm and MEM side by side. ``result.appraisals`` holds the last two."""

    def __init__(self) -> None:
        super().__init__()
        self.simulated = True
        self.extent = pn.widgets.IntSlider(label="Extent (edges)", value=5, start=1, end=10)
        self.snr = pn.widgets.DiscreteSlider(label="SNR", options=[0, 1, 2, 3, 5, 10, 20], value=5)
        self.view = self.create_cortex_view(["Truth", *METHOD_LABELS])
        self.metrics = Text()

    def create_cortex_view(self, titles: list[str]) -> CortexView:
        """Create views that face the optode array."""
        cortex = get_simulation_setup().cortex
        view = CortexView(
            cortex, titles, probe=get_simulation_setup().probe, shape="inflated", height=350
        )
        view.look_from(
            choose_view_direction(cortex, cortex.vertices[find_central_seed("superficial")])
        )
        return view

    def redraw(self) -> None:
        self.view.show(*figures.hbo_at_peak(self.result.appraisals).values())
        self.metrics.set(markup.table(figures.metric_table(self.result.appraisals)))

    def dataset(self) -> xr.Dataset:
        variable_names = ["concentration", *validation.METRICS]
        images = [appraisal[variable_names] for appraisal in self.result.appraisals.values()]
        combined = xr.concat(
            images, xr.Variable("method", list(METHOD_LABELS)), combine_attrs="drop_conflicts"
        )
        return combined.assign(truth=self.result.appraisals["MEM"]["truth"])

    def figure(self) -> Canvas:
        return self.view.figure(title="HbO at the truth's peak", simulated=True)
