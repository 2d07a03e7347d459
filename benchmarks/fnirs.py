"""Everyday fNIRS: preprocessing against MNE-Python, and the GLM against MNE-NIRS."""

import tempfile
import warnings
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np

import dotkit as dk
from benchmarks.harness import Benchmark, Run, get_data_directory

BAND = (0.01, 0.1)
AR_ORDER = 20  # Four seconds of samples, which is MNE-NIRS's "auto".


def _get_real_path():
    """A real tapping run that both programs read: 102 series of 391 s at 5 Hz."""
    warnings.simplefilter("ignore")
    return get_data_directory() / "fnirs/gpl/snirf/pysnirf2_v120dev.snirf"


@cache
def _create_temporary_directory():
    return tempfile.TemporaryDirectory()


def _write_long_recording():
    """The same probe over half an hour at 10 Hz, simulated."""
    real = dk.fnirs.read(_get_real_path())
    light = np.exp(-dk.fnirs.physiological_noise(real.probe, 1800, 10.0))
    path = Path(_create_temporary_directory().name, "simulated.snirf")
    dk.fnirs.write_snirf(dk.fnirs.Recording(light, real.probe, real.events), path, overwrite=True)
    return path


def _compute_haemoglobin(path, **steps):
    every_channel = {"max_variation": np.inf, "min_variation": 0, "short_distance": None}
    every_channel["variant"] = "original"  # MNE-Python does not remove level shifts.
    return dk.fnirs.haemoglobin(dk.fnirs.preprocess(dk.fnirs.read(path), **every_channel, **steps))


def _index_by_name(names, rows):
    return {name.replace("_", "").lower(): row for name, row in zip(names, rows, strict=True)}


def _list_series_names(array):
    return list(map(" ".join, product(array.channel.values, array.chromo.values)))


def prepare_dotkit_preprocessing(source=_get_real_path) -> Run:
    path = source()

    def run_once():
        data = _compute_haemoglobin(path, motion="tddr", band=BAND).data
        return _index_by_name(_list_series_names(data), data.values.reshape(-1, data.sizes["time"]))

    run_once()
    return run_once


def prepare_mne_preprocessing(source=_get_real_path) -> Run:
    """The same steps, with the same Butterworth filter."""
    import mne
    from mne.preprocessing import nirs

    path = source()
    mne.set_log_level("error")

    def run_once():
        density = nirs.tddr(nirs.optical_density(mne.io.read_raw_snirf(path, preload=True)))
        density.filter(*BAND, method="iir", iir_params={"order": 3, "ftype": "butter"})
        raw = nirs.beer_lambert_law(density, ppf=6.0)
        return _index_by_name(raw.ch_names, 1e6 * raw.get_data())

    run_once()
    return run_once


def _build_model():
    recording = _compute_haemoglobin(_get_real_path(), band=None)
    return recording, dk.fnirs.design_matrix(recording.data.time, recording.events, duration=10)


def prepare_dotkit_glm() -> Run:
    """Without robust weights, which MNE-NIRS lacks."""
    recording, design = _build_model()

    def run_once():
        t = dk.fnirs.fit_glm(recording.data, design, order=AR_ORDER, robust=False).t
        return _index_by_name(_list_series_names(t), t.values[0].ravel())

    run_once()
    return run_once


def prepare_mne_nirs_glm() -> Run:
    from mne_nirs.statistics import run_glm

    from dotkit.core.parallel import limit_blas_threads

    recording, design = _build_model()
    raw, table = dk.fnirs.to_mne(recording), design.to_pandas()

    def run_once():
        with limit_blas_threads():
            fits = run_glm(raw, table, noise_model=f"ar{AR_ORDER}").data
        return _index_by_name(fits, [fit.t(column=0).item() for fit in fits.values()])

    run_once()
    return run_once


def _pair_series(actual, reference):
    return np.array(list(actual.values())), np.array([reference[name] for name in actual])


def _compare_series(actual, reference):
    """In the middle third: the two pad the filter's ends differently."""
    a, b = (np.array_split(series, 3, axis=1)[1] for series in _pair_series(actual, reference))
    errors = np.linalg.norm(a - b, axis=1) / np.linalg.norm(b, axis=1)
    return {"median_relative_difference": float(np.median(errors))}


def _compare_t(actual, reference):
    return {"t_correlation": float(np.corrcoef(*_pair_series(actual, reference))[0, 1])}


BENCHMARKS = [
    Benchmark(
        "fnirs-preprocess",
        "MNE-Python",
        prepare_dotkit_preprocessing,
        prepare_mne_preprocessing,
        _compare_series,
    ),
    Benchmark(
        "fnirs-preprocess-long",
        "MNE-Python",
        partial(prepare_dotkit_preprocessing, _write_long_recording),
        partial(prepare_mne_preprocessing, _write_long_recording),
        _compare_series,
    ),
    Benchmark("fnirs-glm", "MNE-NIRS", prepare_dotkit_glm, prepare_mne_nirs_glm, _compare_t),
]
