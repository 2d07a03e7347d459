"""The meaning of events in tables, SNIRF stimulus groups and Homer's marks."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

import dotkit as dk
from dotkit.fnirs import read
from tests.fnirs import factories


def write_events(directory, text, name="events.csv"):
    (directory / name).write_text(text)
    return directory / name


def write_stimuli(directory, values):
    onsets = np.arange(1.0, len(values) + 1)
    return factories.write_snirf_file(
        directory, {"stim1/data": np.c_[onsets, np.ones(len(values)), values]}
    )


@pytest.mark.parametrize(
    "text",
    [
        "onsets,durations,names\n12,10,NA\n47,10,null\n70,10,sum\n",
        "onset,Duration (secs),stim_type\n12,10,NA\n47,10,null\n70,10,sum\n",
        "condition,start,end\nNA,12,22\nnull,47,57\nsum,70,80\n",
        "Start_ms,stop [s],event\n12000,22,NA\n47000,57,null\n70000,80,sum\n",
    ],
)
def test_read_events_usual_headers_keep_every_row_and_label(tmp_path, text):
    events = dk.fnirs.read_events(write_events(tmp_path, text))
    assert events.values.tolist() == [[12, 10, 1, "NA"], [47, 10, 1, "null"], [70, 10, 1, "sum"]]


def test_read_events_names_unassigned_columns(tmp_path):
    with pytest.raises(dk.InputError, match="'hand' may hold the conditions"):
        dk.fnirs.read_events(write_events(tmp_path, "onset,duration,hand\n1,2,left\n5,2,right\n"))
    with pytest.warns(dk.DataWarning, match="'span' were not used"):
        dk.fnirs.read_events(write_events(tmp_path, "onset,span,condition\n1,2,left\n"))


def test_read_table_annotations_become_bad_spans(tmp_path):
    rows = [
        "1,1,tap,n/a",
        "2,3,BAD_motion,n/a",
        "6,1,BAD_spike,S2_D1 760",
        "7,0,n/a,",
        "8,1,badger,",
    ]
    path = write_events(tmp_path, "\n".join(["onset,duration,trial_type,channel", *rows]))
    recording = factories.read_with_warning(
        factories.write_snirf_file(tmp_path), "line 5 has no trial type", events=path
    )
    assert recording.events.trial_type.tolist() == ["tap", "badger"]
    assert recording.bad_spans.values.tolist() == [[2, 3, "", "motion"], [6, 1, "S2D1", "spike"]]


def test_read_events_keeps_bad_condition_with_good_counterpart(tmp_path):
    path = write_events(tmp_path, "onset,trial_type\n1,good_news\n2,bad_news\n3,bad\n")
    assert len(dk.fnirs.read_events(path)) == 3


def test_read_snirf_annotations_become_bad_spans_despite_events_table(tmp_path):
    path = factories.write_snirf_file(
        tmp_path, {"stim2/name": "BAD_motion", "stim2/data": [[3.0, 2, 1]]}
    )
    for events in (None, write_events(tmp_path, "onset,trial_type\n2,tap\n6,tap\n")):
        recording = read(path, events=events)
        assert recording.events.trial_type.tolist() == ["tap", "tap"]
        assert recording.bad_spans.values.tolist() == [[3, 2, "", "motion"]]


@pytest.mark.parametrize("value", [10, 0, 0.5])
def test_read_constant_stimulus_value_does_not_scale(tmp_path, value):
    events = read(write_stimuli(tmp_path, [value] * 2)).events
    assert events[["value", "file_value"]].values.tolist() == [[1, value]] * 2


def test_read_leaves_out_rejected_trials(tmp_path):
    events = factories.read_with_warning(
        write_stimuli(tmp_path, [1, -1, 1, -2]), "2 events .* rejected"
    ).events
    assert events.values.tolist() == [[1, 1, 1, "tap"], [3, 1, 1, "tap"]]


def test_read_varying_stimulus_values_need_explicit_meaning(tmp_path):
    path = write_stimuli(tmp_path, [2, -1, 3, 2])
    assert factories.read_with_warning(path, "stimulus_values=").events.value.tolist() == [1] * 4
    assert read(path, stimulus_values="amplitude").events.value.tolist() == [2, -1, 3, 2]
    labels = read(path, stimulus_values="condition").events.trial_type
    assert labels.tolist() == ["tap/2", "tap/-1", "tap/3", "tap/2"]


@pytest.mark.parametrize("values", [[2.0, 2.0], [1.0, -1.0]])
def test_write_snirf_and_to_mne_keep_modulation(tmp_path, values):
    recording = read(factories.write_snirf_file(tmp_path))
    recording = replace(recording, events=recording.events.assign(value=values))
    dk.fnirs.write_snirf(recording, tmp_path / "copy.snirf")
    assert read(tmp_path / "copy.snirf").events.equals(recording.events)
    assert dk.fnirs.from_mne(dk.fnirs.to_mne(recording)).events.equals(recording.events)


def test_read_format_1_file_keeps_modulation(tmp_path):
    dk.fnirs.write_snirf(read(factories.write_snirf_file(tmp_path)), path := tmp_path / "old.snirf")
    with h5py.File(path, "r+") as file:
        del file["nirs/metaDataTags/DotkitRecording"]
        file["nirs/stim1/data"][:, 2] = [0.5, -1]
    assert read(path).events.value.tolist() == [0.5, -1]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ([[0, 0.5, 1, 2], [4, 0.5, 1, 3], [8, 0.5, 1, 2]], [0, 4, 8]),
        ([[0, 0.5, 1], [4, 0.5, 1], [8, 0.5, 1]], [0, 4, 8]),
        ([[0, 4, 8], [0.5, 0.5, 0.5], [1, 1, 1]], [0, 4, 8]),
        ([[2, 4, 6, 8], [1, 0.5, 1, 1], [1, 1, 1, 1]], [2, 4, 6, 8]),
    ],
)
def test_read_three_row_stimulus_table_orientation(tmp_path, table, expected):
    assert (
        read(factories.write_snirf_file(tmp_path, {"stim1/data": table})).events.onset.tolist()
        == expected
    )


def test_read_durations_option_sets_durations(tmp_path):
    path = factories.write_nirs_file(tmp_path)
    assert read(path).events.duration.tolist() == [0, 0]
    assert read(path, durations=3).events.duration.tolist() == [3, 3]
    assert read(path, durations={"1": 2}).events.duration.tolist() == [2, 2]
    with pytest.raises(dk.InputError, match="durations must name"):
        read(path, durations={"tap": 2})


def test_read_homer_trigger_pulse_has_no_duration(tmp_path):
    marks = np.zeros((40, 1))
    marks[8:10] = 4
    events = read(factories.write_nirs_file(tmp_path, s=marks)).events
    assert events[["onset", "duration", "value"]].values.tolist() == [[2, 0, 1]]


def test_read_homer_manual_exclusions(tmp_path):
    included, by_column = np.ones(40), np.ones((40, 8))
    included[4:9], by_column[20:23, 5] = 0, 0
    active = {"MeasListAct": np.arange(8) != 2}
    recording = read(
        factories.write_nirs_file(tmp_path, active, tIncMan=included, tIncChMan=by_column)
    )
    assert recording.bad_spans.iloc[:, :3].values.tolist() == [[1, 1, ""], [5, 0.5, "S1D3"]]
    assert recording.excluded == ("S2D1",)
    assert read(factories.write_nirs_file(tmp_path, active)).excluded == ()
