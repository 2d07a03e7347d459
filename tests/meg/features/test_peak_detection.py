import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk


def make_waveform(rate, *peaks):
    time = np.arange(-0.02, 0.06, 1 / rate)
    values = sum(size * np.exp(-(((time - latency) / 0.004) ** 2) / 2) for latency, size in peaks)
    return xr.DataArray(values, {"time": time})


@given(st.floats(0.032, 0.041), st.sampled_from([600.6, 1000, 1250, 5000]))
def test_find_peaks_has_subsample_precision_at_any_rate(latency, rate):
    peak = dk.meg.find_peaks(make_waveform(rate, (latency, 30)), [dk.meg.P35M]).squeeze()
    reference = dk.meg.find_peaks(make_waveform(20_000, (0.036, 30)), [dk.meg.P35M])["size"].item()
    assert peak.latency.item() == pytest.approx(latency, abs=1e-5)
    assert peak["size"].item() == pytest.approx(reference, rel=1e-3)
    assert 27 < reference <= 30
    assert not peak.doubtful


def test_find_peaks_reports_flag_reasons():
    late = dk.meg.Deflection("late", (0.015, 0.05), 1)
    time_courses = [
        make_waveform(1000, (0.058, 10)),
        make_waveform(1000, (0.03, 1), (-0.012, 5)),
        make_waveform(1000, (0.022, 10), (0.042, 9.5)),
        make_waveform(1000, (0.03, 10)),
    ]
    peaks = dk.meg.find_peaks(xr.concat(time_courses, "group"), [late]).squeeze()
    assert peaks.doubt.values.tolist()[1:] == ["weak", "rival", ""]
    assert peaks.doubt[0] in ("edge", "weak")
    ramp = make_waveform(1000, (0, 0)) + np.arange(80)
    assert dk.meg.find_peaks(ramp, [late]).latency.isnull().all()


def test_group_averages_are_disjoint_by_default_and_overlap_in_original():
    trials = xr.DataArray(np.eye(23), dims=("trial", "time"))
    uses = 5 * dk.meg.group_averages(trials).sum("group")
    assert sorted(uses.round().values) == [0] * 3 + [1] * 20
    resampled = dk.meg.group_averages(trials, variant="original")
    assert resampled.sizes["group"] == 150
    assert ((resampled > 0).sum("time") == 5).all()
    with pytest.raises(dk.InputError, match="23 trials"):
        dk.meg.group_averages(trials, 30)
