"""The HD-DOT pipeline: from raw intensities to the frames that a decoder classifies."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import xarray as xr

from dotkit import fnirs, spectra
from dotkit.core.chunking import LARGE_CHUNK_SIZE, split_range
from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_positive
from dotkit.core.xarray_utils import align_labels, get_coords_without, set_metadata
from dotkit.decoding.preprocessing.causal import CausalPreprocessor
from dotkit.decoding.runs import Run, compute_sample_digests
from dotkit.fnirs.bad_spans import mask_samples
from dotkit.fnirs.quality.channel_rejection import MAX_DISTANCE_MM
from dotkit.fnirs.signals.filtering import Band, drop_cutoff_at_nyquist
from dotkit.fnirs.signals.resampling import build_time_grid
from dotkit.geometry.mesh.surface import Surface
from dotkit.inverse.inverse_problem import align_sensitivity, get_spatial_dimension
from dotkit.inverse.linear.tikhonov import TikhonovOperator
from dotkit.inverse.noise_covariance import estimate_whiteners

_ARRAY_NAMES = ("rest recording", "recording")
_MIN_FRAMES_PER_CHUNK, _CAUSAL_CHUNK_LENGTH = 128, 64
_PAPER = fnirs.PREPROCESSING_PRESETS["tripathy2021"]


@dataclass(frozen=True, eq=False, repr=False)
class Pipeline:
    """Preprocessing, Tikhonov imaging and spectral unmixing for high-density DOT.

    It caches the operator of the last set of good channels, so put all runs through one pipeline.

    Parameters
    ----------
    sensitivity, cortex
        As for `dotkit.inverse.tikhonov`. Without them, frames are the channels' haemoglobin.
    rest
        A recording at rest under the same cap, of ten minutes or so. Its covariance whitens the
        channels before imaging, which the paper does not do. Its bad channels are not used.
    causal
        Whether every step uses only earlier samples, as `Stream` does.
    max_variation
        Channels whose coefficient of variation exceeds this are rejected.
    neighbours
        The highest `dotkit.fnirs.neighbour_order` to use. By default, all channels up to 50 mm.
    short_distance
        The mean of the channels under this many mm, the first neighbours, is regressed out of
        every channel. None skips that.
    band, rate
        The cutoff frequencies of the filter, and the frame rate, in Hz.
    lambda1, lambda2, smoothing
        As for `dotkit.inverse.tikhonov`. By default ``lambda1`` is the paper's 0.01 in voxels,
        0.1 on the cortex, which must also absorb the scalp's noise, and 0.5 with ``rest``.
    chromo
        What is decoded: "HbO" or "HbR".

    References
    ----------
    Tripathy et al. (2021), NeuroImage.
    """

    sensitivity: xr.DataArray | None = None
    cortex: Surface | None = None
    _: KW_ONLY
    rest: fnirs.Recording | None = None
    causal: bool = False
    max_variation: float = _PAPER.max_variation
    neighbours: int | None = None
    short_distance: float | None = _PAPER.short_distance
    band: Band = (0.02, 0.5)
    rate: float = 1.0
    lambda1: float | None = None
    lambda2: float = 0.1
    smoothing: float = 3.0
    chromo: Literal["HbO", "HbR"] = "HbO"
    _operator_cache: dict = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        require_choice("chromo", self.chromo, spectra.HAEMOGLOBINS)
        require_positive("rate", self.rate)
        require_positive("max_variation", self.max_variation)
        if self.rest is not None and self.sensitivity is None:
            raise InputError("rest requires a sensitivity, because it weights the image.")

    @property
    def config(self) -> fnirs.PreprocessingConfig:
        """The preprocessing: the paper's preset, with dotkit's default channel rejection."""
        return replace(
            _PAPER,
            variant="default",
            max_variation=self.max_variation,
            short_distance=self.short_distance,
            band=self.band,
            rate=self.rate,
        )

    def preprocess(self, recording: fnirs.Recording) -> fnirs.Recording:
        """Preprocess a recording, and resample it to the frame rate.

        Parameters
        ----------
        recording
            A raw recording.

        Returns
        -------
        dotkit.fnirs.Recording
            Optical density, or haemoglobin if that was given. A frame that lies in a bad span, or
            that the causal pass flags, is NaN.
        """
        if not isinstance(recording, fnirs.Recording):
            raise InputError(f"recording must be a Recording, got {type(recording).__name__}.")
        if self.causal:
            with prefix_error_source(recording.name):
                return self._preprocess_causally(recording)
        with prefix_error_source(recording.name):
            recording = self._exclude_unused_channels(recording)
        self._find_short_channels(recording)
        return fnirs.run_preprocessing(recording, self.config)

    def image(self, recording: fnirs.Recording) -> xr.DataArray:
        """Image a recording.

        Parameters
        ----------
        recording
            A raw recording.

        Returns
        -------
        xarray.DataArray
            HbO and HbR in µM over ``chromo``, ``vertex`` or ``voxel``, and ``time``. Without a
            sensitivity it is over ``channel``, in µM mm.
        """
        return self._compute_haemoglobin(self.preprocess(recording), slice(None))

    def run(self, recording: fnirs.Recording, *, subject: str = "", sitting: str = "") -> Run:
        """Convert a recording into frames to decode.

        Parameters
        ----------
        recording
            A raw recording with events.
        subject, sitting
            Labels of the subject and the session, for `pairings`.

        Returns
        -------
        Run
            The frames of ``chromo``, in float32.
        """
        clean = self.preprocess(recording)
        time = clean.data["time"].variable
        location_count = (
            self.sensitivity.sizes[get_spatial_dimension(self.sensitivity)]
            if self.sensitivity is not None
            else 1
        )
        # Imaging needs many times the memory of its result, so it runs in chunks.
        for chunk in split_range(
            len(time), location_count, LARGE_CHUNK_SIZE, min_items=_MIN_FRAMES_PER_CHUNK
        ):
            block = (
                self._compute_haemoglobin(clean, chunk)
                .sel(chromo=self.chromo)
                .transpose("time", ...)
            )
            if not chunk.start:
                values = np.empty((len(time), *block.shape[1:]), np.float32)
            values[chunk] = block.values
        coords = get_coords_without(block, "time") | {"time": time}
        frames = xr.DataArray(values, coords, block.dims, block.name, block.attrs)
        labels = recording.name, str(subject), str(sitting), recording.simulated
        return Run(frames, recording.events, *labels, compute_sample_digests(recording.data))

    def absorption(self, density: xr.DataArray) -> xr.DataArray:
        """Apply the inverse operator.

        Parameters
        ----------
        density
            Preprocessed optical density over ``channel, wavelength, time``.

        Returns
        -------
        xarray.DataArray
            The smoothed absorption change in 1/mm at each wavelength; ``density`` itself if there
            is no sensitivity.
        """
        if self.sensitivity is None:
            return density
        key = tuple(tuple(density[dim].values.tolist()) for dim in ("channel", "wavelength"))
        if (operator := self._operator_cache.get(key)) is None:
            self._operator_cache.clear()
            operator = self._operator_cache[key] = TikhonovOperator(
                align_sensitivity(self.sensitivity, density),
                self.cortex,
                lambda1=self._lambda1,
                lambda2=self.lambda2,
                smoothing=self.smoothing,
                noise=self._noise,
            )
        return operator.apply(density)["absorption"]

    def running(self, recording: fnirs.Recording) -> tuple[np.ndarray, CausalPreprocessor]:
        """Create the causal preprocessor for a recording.

        Parameters
        ----------
        recording
            Intensity or optical density.

        Returns
        -------
        tuple
            The mask of the channels that it uses, and a new preprocessor for them.
        """
        if recording.kind not in ("intensity", "optical_density"):
            raise InputError(
                f"A causal pipeline requires intensity or optical density, got {recording.kind}."
            )
        recording = self._exclude_unused_channels(recording)
        is_used = ~np.isin(recording.data.channel, recording.excluded)
        is_used &= ~(recording.distances.values > MAX_DISTANCE_MM)
        if not is_used.any():
            raise InputError(f"Every channel is excluded, or over {MAX_DISTANCE_MM:g} mm long.")
        precision = None
        if self._noise is not None:
            whiteners = estimate_whiteners(self._noise, recording.data[is_used, :, 0].T)
            precision = whiteners.mT @ whiteners
        low_cutoff, high_cutoff = self.band
        return is_used, CausalPreprocessor(
            self._find_short_channels(recording)[is_used],
            recording.rate,
            (low_cutoff, drop_cutoff_at_nyquist(high_cutoff or None, recording.rate)),
            self.max_variation,
            logarithm=recording.kind == "intensity",
            precision=precision,
        )

    def screened(self, recording: fnirs.Recording) -> fnirs.Recording:
        """Exclude the bad channels of a complete recording, which a causal pass cannot foresee.

        Parameters
        ----------
        recording
            A raw recording.

        Returns
        -------
        dotkit.fnirs.Recording
            With those channels in ``excluded``.
        """
        with prefix_error_source(recording.name):
            good = fnirs.channel_quality(recording, max_variation=self.max_variation)["good"]
        return replace(recording, excluded=tuple(good.channel.values[~good.values]))

    @cached_property
    def _noise(self) -> xr.DataArray | None:
        if self.rest is None:
            return None
        return replace(self, rest=None).preprocess(self.screened(self.rest)).data.dropna("time")

    @property
    def _lambda1(self) -> float:
        if self.lambda1 is not None:
            return self.lambda1
        in_voxels = self.sensitivity is not None and "voxel" in self.sensitivity.dims
        return 0.5 if self.rest is not None else 0.01 if in_voxels else 0.1

    def _compute_haemoglobin(self, clean: fnirs.Recording, frames: slice) -> xr.DataArray:
        data = clean.data.isel(time=frames)
        with prefix_error_source(clean.name):
            if clean.kind == "haemoglobin":
                if self.sensitivity is not None:
                    raise InputError(
                        "Haemoglobin cannot be imaged. Decode its channels with Pipeline()."
                    )
                result = data.transpose("chromo", ...)
                return add_provenance(result, "Pipeline.image", clean, source=clean.name)
            is_unusable = np.isnan(data.values).any(axis=(0, 1))
            image = self.absorption(data.fillna(0) if is_unusable.any() else data)
            result = spectra.unmix(image).transpose("chromo", ...)
        result.values[..., is_unusable] = np.nan
        parameters = {}
        if self.sensitivity is None:
            result = set_metadata(result, "concentration times path length", units="µM mm")
        else:
            parameters = {name: getattr(self, name) for name in ("lambda2", "smoothing", "causal")}
            parameters |= {"lambda1": self._lambda1, "noise_weighted": bool(self.rest)}
        return add_provenance(result, "Pipeline.image", clean, source=clean.name, **parameters)

    def _exclude_unused_channels(self, recording: fnirs.Recording) -> fnirs.Recording:
        channels, unused = recording.data.indexes["channel"], list(recording.excluded)
        if self.neighbours is not None:
            orders = fnirs.neighbour_order(recording.distances).values
            unused.extend(channels[orders > self.neighbours])
        if self.rest is not None and self._noise is not None:
            align_labels(self.rest.data[:, 0, 0], recording.data, "channel", names=_ARRAY_NAMES)
            unused.extend(channels.difference(self._noise.indexes["channel"]))
        return replace(recording, excluded=tuple(unused))

    def _find_short_channels(self, recording: fnirs.Recording) -> np.ndarray:
        is_short = recording.distances.values < (self.short_distance or 0)
        if self.short_distance and not is_short.any():
            emit_warning(
                f"No good channel is under {self.short_distance:g} mm, so the scalp's signal stays "
                "in the data. Pass short_distance=None if that is intended."
            )
        return is_short

    def _preprocess_causally(self, recording: fnirs.Recording) -> fnirs.Recording:
        is_used, preprocessor = self.running(recording)
        data = mask_samples(recording.data, recording.bad_mask.values).isel(channel=is_used)
        time, values = data["time"].values, data.values
        frame_time = build_time_grid(time, self.rate)
        # Each frame holds the latest sample, because interpolation would use a later one.
        latest = np.searchsorted(time, frame_time + 1e-6) - 1
        frames = np.empty((*values.shape[:2], len(frame_time)))
        for chunk in split_range(latest[-1] + 1, chunk_size=_CAUSAL_CHUNK_LENGTH):
            clean, flags = preprocessor(values[..., chunk])
            frame_slice = slice(*np.searchsorted(latest, [chunk.start, chunk.stop]))
            frames[..., frame_slice] = np.where(flags == "", clean, np.nan)[
                ..., latest[frame_slice] - chunk.start
            ]
        template = data.isel(time=latest).assign_coords(time=("time", frame_time, {"units": "s"}))
        density = set_metadata(template.copy(data=frames), "optical density change", units="1")
        density = add_provenance(
            density.rename("optical_density"),
            "Pipeline.preprocess",
            recording,
            band=self.band,
            causal=True,
        )
        return replace(recording, data=density, kind="optical_density")
