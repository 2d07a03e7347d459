"""Real-time decoding, one frame at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit import fnirs, spectra
from dotkit.core.exceptions import InputError
from dotkit.core.xarray_utils import align_labels, require_dims
from dotkit.decoding.classification.correlation import standardise_rows
from dotkit.decoding.classification.template_matching import TrainingSet, assign_labels
from dotkit.decoding.preprocessing.pipeline import Pipeline
from dotkit.decoding.task_design import Design


class Reading(NamedTuple):
    """The result for one frame of a `Stream`.

    Parameters
    ----------
    time
        In s from the first frame.
    label
        The decoded condition, "rest", or an empty string if the frame is flagged.
    correlations
        With each template, in the order of ``Stream.conditions``; NaN if the frame is flagged.
    flag
        Why the frame was not decoded, or an empty string.
    """

    time: float
    label: str
    correlations: np.ndarray
    flag: str


class Stream:
    """A causal template decoder that takes one raw frame at a time.

    Correlations are linear and quadratic forms of the channels, so no image is made, and a frame
    takes as long for voxels as for the cortex.

    Parameters
    ----------
    pipeline
        Its causal form is used, for the training recording too.
    training
        An earlier recording from the same cap, at the rate of the frames to come. Its bad channels
        are not used.
    design, threshold
        As for `decode`.

    Attributes
    ----------
    conditions, threshold
        The order of a reading's correlations, and the rest threshold.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        training: fnirs.Recording,
        design: Design,
        *,
        threshold: float | None = None,
    ) -> None:
        self._pipeline = replace(pipeline, causal=True)
        self._training = pipeline.screened(training)
        self._rate, self._frame = training.rate, training.data.isel(time=0, drop=True)
        self.reset()
        training_set = TrainingSet.from_runs(self._pipeline.run(self._training), design)
        self.conditions, self.threshold = (
            training_set.conditions,
            training_set.choose_threshold(threshold),
        )

        used_frame = self._frame.isel(channel=self._is_used)
        channel_count, wavelength_count = used_frame.shape
        impulses = used_frame.expand_dims(time=np.arange(channel_count), axis=-1)
        impulses = impulses.copy(
            data=np.repeat(np.eye(channel_count)[:, None], wavelength_count, axis=1)
        )
        images = self._pipeline.absorption(impulses).transpose("wavelength", ..., "time").values
        unit_spectra = xr.DataArray(
            np.eye(wavelength_count), [used_frame["wavelength"], ("basis", range(wavelength_count))]
        )
        images *= spectra.unmix(unit_spectra).sel(chromo=pipeline.chromo).values[:, None, None]
        images -= images.mean(axis=1, keepdims=True)
        templates = standardise_rows(training_set.compute_templates()).astype(images.dtype)
        self._linear = np.hstack([templates @ image for image in images]).astype(np.float32)
        self._quadratic = np.block([[a.T @ b for b in images] for a in images]).astype(np.float32)

    def reset(self) -> None:
        """Reset the filters, to start another run with the same templates."""
        self._is_used, self._preprocess = self._pipeline.running(self._training)

    def push(self, frame: xr.DataArray | ArrayLike) -> Reading:
        """Decode the next frame.

        Parameters
        ----------
        frame
            One sample of the training recording's kind, over ``channel, wavelength``. A plain
            array must be in that recording's order. Pass NaN for a frame that was lost.

        Returns
        -------
        Reading
        """
        if isinstance(frame, xr.DataArray):
            require_dims(frame, *self._frame.dims, name="frame")
            for dim in map(str, self._frame.dims):
                frame = align_labels(frame, self._frame, dim, names=("frame", "training run"))
            frame = frame.variable.transpose(*self._frame.dims, ...).values
        values = np.asarray(frame, float)
        if values.shape != self._frame.shape:
            raise InputError(
                f"frame must be shaped {self._frame.shape}, as one sample of the training "
                f"recording, got {values.shape}."
            )
        density, flags = self._preprocess(values[self._is_used, :, None])
        series = density[..., 0].T.astype(np.float32).ravel()
        energy = series @ (self._quadratic @ series)
        flag = str(flags[0]) or ("" if energy > 0 else "constant")
        correlations = np.clip(self._linear @ series / (np.nan if flag else np.sqrt(energy)), -1, 1)
        label = str(assign_labels(correlations[None], self.conditions, self.threshold)[0])
        return Reading((self._preprocess.count - 1) / self._rate, label, correlations, flag)
