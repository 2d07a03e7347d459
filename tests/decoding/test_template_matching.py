from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

import dotkit as dk
from dotkit import decoding
from dotkit.core.auc import compute_auc
from tests.decoding.factories import BLOCKS, WEDGES, simulate_blocks, simulate_sweep


def test_decode_gives_pearson_correlations_with_block_averages():
    train, test = simulate_blocks(0), simulate_blocks(1)
    onsets = train.events.query("trial_type == 'left'")["onset"].to_numpy(int)
    template = train.values[onsets[:, None] + np.arange(10, 16)].mean(axis=(0, 1))
    np.testing.assert_allclose(decoding.templates(train, BLOCKS).sel(condition="left"), template)
    decoded = decoding.decode(train, test, BLOCKS)
    expected = np.corrcoef(template, test.values)[0, 1:]
    np.testing.assert_allclose(decoded.correlation.sel(condition="left"), expected)
    scored = decoded.isel(time=decoded.truth != "")
    np.testing.assert_array_equal(
        scored.time, np.add.outer(test.events.onset.values, [12, 22]).ravel()
    )
    assert (scored.decoded == scored.truth).all()


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_compute_auc_equals_scikit_learn_with_ties(trials):
    scores, positive = map(np.array, zip(*trials, (2, True), (3, False), strict=True))
    assert compute_auc(scores, positive, ~positive) == pytest.approx(
        roc_auc_score(positive, scores)
    )


def test_roc_and_pairings_agree_with_scikit_learn(tmp_path):
    runs = [simulate_blocks(seed, noise=2.5) for seed in range(3)]
    decoded = decoding.decode(runs[0], runs[2], BLOCKS)
    curve = decoding.roc(decoded).sel(pair="left vs rest")
    selected = decoded.isel(time=decoded.truth.isin(["left", "rest"]))
    inputs = selected.truth == "left", selected.correlation.sel(condition="left")
    false, true, _ = roc_curve(*inputs)
    assert 0.5 < curve.auc < 1
    assert curve.auc == pytest.approx(roc_auc_score(*inputs))
    assert curve.youden == pytest.approx((true - false).max(), abs=0.09)
    result = decoding.pairings(runs, BLOCKS)
    np.testing.assert_allclose(result.auc[:, 0, 2], decoding.roc(decoded).auc)
    assert result.auc[:, 1, 1].isnull().all()
    for number, item in enumerate((decoded, decoding.roc(decoded), result)):
        dk.save(item, tmp_path / f"{number}.nc")
        xr.testing.assert_identical(dk.load(tmp_path / f"{number}.nc"), item)


@given(st.floats(-720, 720), st.floats(-720, 720))
def test_circular_error_is_the_angle_between_directions(a, b):
    expected = np.degrees(abs(np.angle(np.exp(1j * np.radians(a - b)))))
    assert decoding.circular_error(a, b) == pytest.approx(expected, abs=1e-6)


def test_pairings_decode_and_group_sweeps():
    runs = [simulate_sweep(seed) for seed in range(4)]
    result = decoding.pairings(runs, WEDGES)
    assert result.error.max() < 8
    assert result.error[0, 3] == pytest.approx(
        decoding.decode(runs[0], runs[3], WEDGES).error.mean()
    )
    np.testing.assert_allclose(result.error_by_position.mean("position"), result.error)
    assert result["null"].mean() == pytest.approx(90, abs=5)
    by_person = decoding.matrix(result, "subject")
    assert by_person.sel(train="P0", test="P1") == pytest.approx(result.error[:2, 2:].mean())
    assert by_person.sel(train="P1", test="P1") == pytest.approx(result.error[2:, 2:].mean())
    table = decoding.summary(result)
    assert table.pairings.tolist() == [4, 8]
    assert table.p_value.between(1 / 200, 0.05).all()


@pytest.mark.parametrize(("make", "design"), [(simulate_blocks, BLOCKS), (simulate_sweep, WEDGES)])
def test_pairings_false_positive_rate_is_nominal(make, design):
    result = decoding.pairings([make(seed, size=0) for seed in range(16)], design, permutations=99)
    assert 0.015 < (result.p_value <= 0.05).sum() / result.p_value.count() < 0.09


def test_pairings_original_variant_shuffles_templates():
    result = decoding.pairings([simulate_sweep(0), simulate_sweep(1)], WEDGES, variant="original")
    assert result["null"].mean() == pytest.approx(90, abs=8)
    assert result.p_value[0, 1] == 1 / 11


def test_search_lag_recovers_lag_from_training_runs():
    assert decoding.search_lag([simulate_sweep(0), simulate_sweep(1)], WEDGES).best_lag == 6
    assert abs(decoding.search_lag(simulate_blocks(0), BLOCKS).best_lag - 12) <= 1
    with pytest.raises(dk.InputError, match="both ways"):
        decoding.search_lag([simulate_sweep(0), simulate_sweep(2)], WEDGES)


def test_decode_threshold_is_independent_of_test_run():
    train, test = simulate_blocks(0), simulate_blocks(1)
    blind = decoding.decode(train, replace(test, events=pd.DataFrame()), BLOCKS)
    assert blind.threshold == decoding.decode(train, simulate_blocks(2, noise=3), BLOCKS).threshold
    xr.testing.assert_equal(blind.decoded, decoding.decode(train, test, BLOCKS).decoded)


def test_template_decoder_passes_estimator_checks():
    constant = "The check's data hold a constant row, which is refused."
    checks = ("check_estimators_dtypes", "check_classifier_data_not_an_array")
    check_estimator(
        decoding.TemplateDecoder(),
        expected_failed_checks=dict.fromkeys(checks, constant),
        on_skip=None,
    )
    parts = [decoding.samples(simulate_blocks(seed), BLOCKS) for seed in range(3)]
    X, y = (np.concatenate(item) for item in zip(*parts, strict=True))
    search = GridSearchCV(
        decoding.TemplateDecoder(), {"threshold": [-1, 0.4, 1]}, cv=LeaveOneGroupOut()
    )
    assert search.fit(X, y, groups=np.arange(len(y)) * 3 // len(y)).best_params_["threshold"] == 0.4


def test_pairings_accept_scikit_learn_classifiers():
    runs = [simulate_blocks(seed, noise=1) for seed in range(2)]
    model = decoding.TemplateDecoder(0.2)
    fitted = clone(model).fit(*decoding.samples(runs[0], BLOCKS))
    decoded = decoding.decode(*runs, BLOCKS, threshold=0.2)
    np.testing.assert_array_equal(fitted.predict(runs[1].frames), decoded.decoded)
    selected = decoding.pairings(runs, BLOCKS, threshold=0.2)
    xr.testing.assert_allclose(decoding.pairings(runs, BLOCKS, classifier=model), selected)
    for other in (RidgeClassifier(100), KNeighborsClassifier()):
        assert decoding.pairings(runs, BLOCKS, classifier=other).auc.min() > 0.85
    assert (
        decoding.pairings(
            [simulate_sweep(0), simulate_sweep(1)], WEDGES, classifier=model
        ).error.max()
        < 8
    )
    with pytest.raises(dk.InputError, match="field of view"):
        fitted.predict(runs[1].frames[:, ::-1])
    for value, message in ((1, "Frame 0 is constant"), (np.nan, "NaN")):
        with pytest.raises(dk.InputError, match=message):
            fitted.predict(np.full((1, 60), value))


def test_decode_rejects_same_run_by_default():
    run = simulate_blocks(0)
    halves = [replace(run, frames=run.frames[part]) for part in (slice(215), slice(215, None))]
    copy = decoding.Run(run.frames[100:, ::-1], run.events, "another name")
    for train, test in ((run, run), halves, (run, copy)):
        with pytest.raises(dk.InputError, match="same samples"):
            decoding.decode(train, test, BLOCKS)
    with pytest.raises(dk.InputError, match="same samples"):
        decoding.pairings([run, simulate_blocks(1), copy], BLOCKS)
    assert decoding.pairings([run], BLOCKS, allow_same=True).auc.min() == 1


def test_decode_requires_run_objects(simulator):
    with pytest.raises(dk.InputError, match="Pass runs"):
        decoding.decode(simulator.recording("sides"), simulate_blocks(0), BLOCKS)


def test_decode_aligns_fields_of_view_by_label():
    train, test = simulate_blocks(0), simulate_blocks(1)
    turned = replace(test, frames=test.frames[:, ::-1].T)
    xr.testing.assert_allclose(*(decoding.decode(train, item, BLOCKS) for item in (test, turned)))
    moved = replace(test, frames=test.frames.assign_coords(vertex=test.frames.vertex + 1))
    with pytest.raises(dk.InputError, match="different fields of view: only one has vertex 0, 60"):
        decoding.pairings([train, moved], BLOCKS)
    assert decoding.shared_view([train, moved])[1].frames.sizes["vertex"] == 59


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: e[e.trial_type == "left"], "'right' has no trials"),
        (
            lambda e: e.assign(onset=e.onset + 900 * (e.trial_type == "left")),
            "'left' has no trials",
        ),
        (lambda e: e.assign(duration=34), "'rest' has no trials"),
        (lambda e: e.assign(duration=0), "no durations"),
        (lambda e: e[:0], "no events|no trials"),
    ],
)
def test_decode_names_condition_without_trials(change, message):
    runs = [
        replace(simulate_blocks(0), events=change(simulate_blocks(0).events)),
        simulate_blocks(1),
    ]
    with pytest.raises(dk.InputError, match=message):
        decoding.decode(*runs, BLOCKS)
    with pytest.raises(dk.InputError, match=message):
        decoding.pairings(runs, BLOCKS)


def test_decode_flags_constant_and_nan_frames():
    test = simulate_blocks(1)
    frames = test.frames.copy()
    frames[22], frames[23, 5], frames[24, 5] = 0.1, np.nan, np.inf
    with pytest.warns(dk.DataWarning, match="frames at 22 s"):
        decoded = decoding.decode(simulate_blocks(0), replace(test, frames=frames), BLOCKS)
    assert decoded.flag[21:26].values.tolist() == ["", "constant", "not finite", "not finite", ""]
    np.testing.assert_array_equal(decoded.decoded == "", decoded.flag != "")
    assert decoded.correlation[22:25].isnull().all()
    with pytest.warns(dk.DataWarning, match="left out"):
        assert (
            decoding.pairings([simulate_blocks(0), replace(test, frames=frames)], BLOCKS).auc.min()
            == 1
        )
