"""The task of one study worker: simulate, reconstruct and score the generators of one seed."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from dotkit import spectra
from dotkit.core.parallel import limit_blas_threads
from dotkit.core.xarray_utils import build_variable
from dotkit.validation import source_patches
from dotkit.validation.inverse_methods import Method
from dotkit.validation.metrics import METRICS, Scorer
from dotkit.validation.simulation import WINDOW_S, simulate
from dotkit.validation.simulation_setup import Bench

_OUTCOMES = METRICS | {
    "ratio_error": ("HbR over HbO within the generator, over the true ratio, less 1", "1"),
    "confidence": ("highest posterior probability of any vertex at the true peak", "1"),
}
GENERATOR_COORDS = {"area": ("area", "cm²"), "mean_depth": ("mean depth", "mm")}


@dataclass(frozen=True)
class Plan:
    """The settings of a study, as `study` describes them."""

    methods: tuple[Method, ...]
    extents: tuple[int, ...]
    snrs: tuple[float, ...]
    shape: source_patches.Shape
    together: int
    snr_ratio: float | None
    seed: int


@dataclass(frozen=True)
class SeedRunner:
    """Runs all the simulations of one seed vertex."""

    bench: Bench
    plan: Plan

    def __call__(self, vertex: int) -> xr.Dataset:
        bench, plan = self.bench, self.plan
        names = list(dict.fromkeys(method.name for method in plan.methods))
        labels = list(dict.fromkeys(method.label for method in plan.methods))
        coords = {"method": names, "weights": labels, "extent": plan.extents, "snr": plan.snrs}
        scores = {name: np.full([*map(len, coords.values())], np.nan) for name in _OUTCOMES}
        regions = [self._build_region(vertex, extent) for extent in plan.extents]
        with limit_blas_threads():
            for extent_index, region in enumerate(regions):
                scorer = Scorer(bench.cortex, bench.vertices, region)
                for snr_index, snr in enumerate(plan.snrs):
                    # Every SNR scales the same noise, so that SNRs can be compared pairwise.
                    truth = self._simulate_region(
                        region, snr, [plan.seed, vertex, plan.extents[extent_index]]
                    )
                    for method in plan.methods:
                        index = (
                            names.index(method.name),
                            labels.index(method.label),
                            extent_index,
                            snr_index,
                        )
                        for name, value in self._score_method(method, truth, scorer).items():
                            scores[name][index] = value
        sizes = {
            "area": [bench.cortex.vertex_areas[region].sum() / 100 for region in regions],
            "mean_depth": [bench.depth.values[bench.places(region)].mean() for region in regions],
        }
        return xr.Dataset(
            {name: build_variable(list(coords), scores[name], *_OUTCOMES[name]) for name in scores},
            {name: list(values) for name, values in coords.items()}  # type: ignore[call-overload]
            | {
                name: build_variable("extent", sizes[name], *GENERATOR_COORDS[name])
                for name in sizes
            },
        )

    def _build_region(self, vertex: int, extent: int) -> np.ndarray:
        bench, plan = self.bench, self.plan
        rng = np.random.default_rng([plan.seed, vertex])
        region = source_patches.generator(bench, vertex, extent, shape=plan.shape, seed=plan.seed)
        depth = bench.depth.values
        # Additional generators are at a similar depth, and far enough away to be separate.
        is_similar_depth = bench.depth["under_array"].values & (
            np.abs(depth - depth[bench.places(vertex)]) < 3
        )
        for _ in range(plan.together - 1):
            points = bench.cortex.vertices[bench.vertices[is_similar_depth]]
            distances = np.linalg.norm(points[:, None] - bench.cortex.vertices[region], axis=2).min(
                axis=1
            )
            other_vertex = rng.choice(
                bench.vertices[is_similar_depth][distances >= np.quantile(distances, 0.5)]
            )
            patch = source_patches.generator(
                bench, other_vertex, extent, shape=plan.shape, seed=plan.seed
            )
            region = np.union1d(region, patch)
        return region

    def _simulate_region(self, region: np.ndarray, snr: float, seed: list[int]) -> xr.Dataset:
        lower_snrs = [snr / (self.plan.snr_ratio or 1)] * (
            self.bench.sensitivity.sizes["wavelength"] - 1
        )
        truth = simulate(self.bench, region, [*lower_snrs, snr], seed=seed)
        return truth if self.plan.snr_ratio else truth.isel(wavelength=[-1])

    def _score_method(self, method: Method, truth: xr.Dataset, scorer: Scorer) -> dict[str, float]:
        image = method.solve(self.bench, truth["data"])
        times = truth["time"].values
        time_course = truth["absorption"].values[
            -1, 0, (times >= WINDOW_S[0]) & (times <= WINDOW_S[1])
        ]
        peak_index = np.abs(time_course).argmax()
        scores = scorer(image["absorption"].values[-1], time_course)
        if "probability" in image:
            scores["confidence"] = image["probability"].values[-1, :, peak_index].max()
        if self.plan.snr_ratio:
            generator_mean = (
                image["absorption"].isel(time=peak_index, vertex=scorer.is_generator).mean("vertex")
            )
            hbo, hbr = spectra.unmix(generator_mean).values
            true_hbo, true_hbr = truth["concentration"].values[:, 0].sum(axis=1)
            scores["ratio_error"] = hbr / hbo * true_hbo / true_hbr - 1 if hbo else np.nan
        return scores
