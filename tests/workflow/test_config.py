import json
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import dotkit as dk
from dotkit.workflow import PRESETS, AnalysisConfig, read_config, write_config


@pytest.fixture(scope="module")
def recording():
    return dk.fnirs.example()


def test_read_config_from_result_repeats_the_analysis(recording, tmp_path):
    prepared = dk.workflow.prepare(recording, window=(-4, 12), motion="spline", band=(None, 0.2))
    expected = dk.workflow.reconstruct(prepared, "minimum_norm", omega=0.3)
    dk.save(expected, tmp_path / "image.nc")
    config = read_config(tmp_path / "image.nc")
    assert (config.method, config.method_options) == ("minimum_norm", {"omega": 0.3})
    actual = dk.workflow.reconstruct(dk.workflow.prepare(recording, config=config))
    xr.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("name", PRESETS)
def test_write_config_round_trips(name, tmp_path):
    config = replace(
        PRESETS[name].update(max_variation=np.inf),
        reading={"separations": {"S1D1": 30.0}, "run": 2},
        glm={"duration": {"left": 5.0}, "hrf": dk.response.DoubleGamma(delay=7)},
    )
    write_config(config, tmp_path / "config.json")
    assert read_config(tmp_path / "config.json") == config


@pytest.mark.filterwarnings("ignore:Left out 1 of 20 events")
@pytest.mark.parametrize("name", ["cai2022", "tripathy2021"])
def test_presets_localise_the_example_response(recording, name):
    image = dk.workflow.reconstruct(dk.workflow.prepare(recording, config=read_config(name)))
    peak = dk.workflow.peaks(image).iloc[0]
    assert np.linalg.norm(peak[["x", "y", "z"]].astype(float) - [-42, -18, 62]) < 25
    assert peak.HbO > 0 > peak.HbR


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_config_fills_in_defaults(tmp_path, encoding):
    (path := tmp_path / "a.json").write_text('{"preprocessing": {"motion": "tddr"}}', encoding)
    assert read_config(path) == AnalysisConfig().update(motion="tddr")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preprocessing": {"max_variaton": 0.1}}, "preprocessing.max_variaton"),
        ({"preprocessing": {"motion": "pca"}}, "preprocessing.motion"),
        ({"reading": {"unit": "cm"}}, "reading.unit"),
        ({"method_options": {"lambda": 1}}, "method_options.lambda"),
        ({"window": [1, 2, 3]}, "window"),
        ([], "one JSON object"),
    ],
)
def test_read_config_names_an_invalid_setting(tmp_path, settings, message):
    (path := tmp_path / "a.json").write_text(json.dumps(settings))
    with pytest.raises(dk.InputError, match=f"a.json: .*{message}"):
        read_config(path)


def test_reconstruct_rejects_an_option_of_another_method(recording):
    with pytest.raises(dk.InputError, match=r"options of minimum_norm, got lambda1"):
        dk.workflow.reconstruct(dk.workflow.prepare(recording), "minimum_norm", lambda1=0.1)


def test_channel_glm_equals_the_explicit_chain(recording):
    unfiltered = dk.fnirs.preprocess(recording, motion="spline", band=None, short_distance=None)
    expected = dk.fnirs.glm(dk.fnirs.haemoglobin(unfiltered), short_channels="nearest", drift=2)
    config = AnalysisConfig().update(motion="spline", short_channels="nearest")
    actual = dk.workflow.channel_glm(recording, config=config, drift=2)
    xr.testing.assert_equal(actual, expected)
    assert read_config(actual) == replace(config, glm={"drift": 2})


def test_results_inherit_history_and_the_simulated_flag(recording):
    result = dk.fnirs.contrast(dk.workflow.channel_glm(recording), "tapping")
    steps = [line.partition("(")[0] for line in result.history.splitlines()]
    expected = ["example", "optical_density", "preprocess", "haemoglobin", "glm", "contrast"]
    assert [step for step in steps if step in expected] == expected
    assert result.simulated is True and result.t.simulated is True
    assert dk.fnirs.fdr(result.p).simulated is True
