from dataclasses import replace

import numpy as np
import pytest

import dotkit as dk
from dotkit import decoding
from tests.decoding.factories import WEDGES


@pytest.fixture(scope="module")
def trained(simulator, pipeline):
    return decoding.Stream(pipeline, simulator.recording("wedges"), WEDGES)


@pytest.fixture
def stream(trained):
    trained.reset()
    return trained


@pytest.fixture(scope="module")
def frames(simulator):
    """From another sitting, in which other channels are loose."""
    return simulator.recording("wedges", sitting=2, run=2).data.transpose("time", ...)


def test_stream_equals_correlation_of_causal_images(simulator, pipeline, stream, frames):
    causal, train = replace(pipeline, causal=True), pipeline.screened(simulator.recording("wedges"))
    test = replace(simulator.recording("wedges", sitting=2, run=2), excluded=train.excluded)
    decoded = decoding.decode(causal.run(train), causal.run(test), WEDGES)
    readings = [stream.push(frame) for frame in frames.values[:600]][::5]
    np.testing.assert_allclose([reading.time for reading in readings], decoded.time[:120])
    np.testing.assert_allclose(
        [r.correlations for r in readings], decoded.correlation[:120], atol=1e-3
    )
    assert readings[0].flag == "settling"
    assert decoded.error.mean() < 25


def test_causal_pipeline_ignores_later_samples(simulator):
    recording, pipeline = simulator.recording("rings"), decoding.Pipeline(causal=True)
    data = recording.data[..., :500]
    spoilt = data.where(data.time <= 60, data[..., ::-1].values * 3)
    one, other = (
        pipeline.run(replace(recording, data=reading)).values for reading in (data, spoilt)
    )
    np.testing.assert_array_equal(one[:61], other[:61])
    assert np.isfinite(one[5:]).all() and not np.allclose(one[61], other[61])


def test_stream_flags_bad_frames_and_recovers(stream, frames):
    expected = [stream.push(frame) for frame in frames.values[:300]][-1]
    stream.reset()
    values = frames.values[:300].copy()
    values[100], values[110], values[120, 0], values[130] = np.nan, 1.0, 0.0, values[129]
    values[200:, 0] = np.nan
    values[0] *= 0.5  # As real instruments start.
    readings = [stream.push(frame) for frame in values]
    flags = {k: reading.flag for k, reading in enumerate(readings) if k > 25 and reading.flag}
    lost = dict.fromkeys([100, 120, *range(200, 225)], "not finite")
    assert flags == lost | {110: "constant", 130: "constant"}
    assert all((reading.label == "") == bool(reading.flag) for reading in readings)
    np.testing.assert_allclose(readings[-1].correlations, expected.correlations, atol=0.05)


def test_stream_aligns_frames_by_label(stream, frames):
    expected = [stream.push(frame) for frame in frames.values[:30]][-1]
    stream.reset()
    actual = [stream.push(frame[::-1, ::-1].T) for frame in frames[:30]][-1]
    np.testing.assert_array_equal(actual.correlations, expected.correlations)
    with pytest.raises(dk.InputError, match="S1D1, which the frame lacks"):
        stream.push(frames[0, 1:])
    with pytest.raises(dk.InputError, match="shaped"):
        stream.push(frames[:2])
