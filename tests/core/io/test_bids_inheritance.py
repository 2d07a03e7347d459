from dotkit.core.io.bids import find_inherited_files


def test_find_inherited_files_orders_by_specificity(tmp_path):
    directory = tmp_path / "study" / "sub-01" / "nirs"
    directory.mkdir(parents=True)
    applying = [
        directory / "sub-01_task-tap_events.tsv",
        directory / "sub-01_events.tsv",
        tmp_path / "study" / "task-tap_events.tsv",
    ]
    unrelated_names = ["sub-01_task-rest_events.tsv", "sub-01_run-2_events.tsv", "old_events.tsv"]
    outside = tmp_path / "events.tsv"
    for path in [*applying, *(directory / name for name in unrelated_names), outside]:
        path.touch()
    assert find_inherited_files(directory / "sub-01_task-tap_nirs.snirf", "events.tsv") == applying
