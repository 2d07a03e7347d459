import json

import pytest

import dotkit as dk
from tests.geometry.helpers import is_on_scalp


def test_read_probe_reads_public_tables(head, data):
    directory = data / "fnirs/open/layouts"
    probe = dk.geometry.read_probe(directory / "ds005930_ball_squeezing/sub-170_optodes.tsv")
    assert (len(probe.sources), len(probe.detectors), len(probe.pairs)) == (14, 32, 100)
    assert probe.wavelengths == (760, 850) and is_on_scalp(head, dk.geometry.register(probe, head))

    tables = [
        directory / f"ninjacap_56x144/fullhead_56x144_System2_{kind}.tsv"
        for kind in ("optodes", "measlist", "landmarks")
    ]
    cap = dk.geometry.read_probe(*tables)
    assert (len(cap.sources), len(cap.detectors), len(cap.pairs)) == (56, 144, 567)
    # Its 10-05 points put the left of the head at the right ear.
    with pytest.raises(dk.InputError, match=r"mirror image.*using="):
        dk.geometry.register(cap, head)
    assert is_on_scalp(
        head, dk.geometry.register(cap, head, using=["Nz", "Iz", "LPA", "RPA", "Cz"])
    )

    metres = dk.geometry.read_probe(
        data / "fnirs/reference-only/layouts/luke_tapping/sub-01_optodes.tsv"
    )
    assert len(metres.pairs) == 28 and (metres.distances < 10).sum() == 8


@pytest.mark.parametrize(
    "text",
    [
        "name\ttype\tx\ty\tz\nS1\tsource\t0\t0\t1.5\nD1\tdetector\t30.5\t0\t1.5\n",
        "My cap\n\nName;X;Y;Z\r\nS1;0;0;1,5\r\n;;;\r\nD1;30,5;0;1,5\r\n",
        "S1,0,0,1.5\nD1,30.5,0,1.5\n",
        "name,x,y,z,template_x,template_y,template_z\nS1,n/a,n/a,n/a,0,0,1.5\nD1,n/a,n/a,n/a,30.5,0,1.5",
    ],
)
def test_read_probe_accepts_table_variants(tmp_path, text):
    (path := tmp_path / "cap.csv").write_text(text)
    probe = dk.geometry.read_probe(path, wavelengths=[760])
    assert probe.pairs == (("S1", "D1"),) and probe.detectors["D1"].tolist() == [30.5, 0, 1.5]


def test_read_probe_finds_bids_files_and_validates_them(tmp_path):
    def assert_raises_with(cause):
        with pytest.raises(dk.InputError, match=cause):
            dk.geometry.read_probe(path)

    (path := tmp_path / "sub-1_optodes.tsv").write_text("S1\t0\t0\t0.1\nD1\t0.03\t0\t0.1\n")
    (tmp_path / "sub-10_task-a_channels.tsv").write_text("someone else's")
    (channels := tmp_path / "sub-1_task-a_channels.tsv").write_text(
        "source\tdetector\twavelength_nominal\ns1\tD1\t760\nn/a\tn/a\tn/a\nS1\tD1\t850\n"
    )
    assert_raises_with("typically 0.03 mm long")
    system = {
        "NIRSCoordinateUnits": "m",
        "AnatomicalLandmarkCoordinateUnits": "cm",
        "AnatomicalLandmarkCoordinates": {"Nz": [0, 9, 0]},
    }
    (tmp_path / "sub-1_coordsystem.json").write_text(json.dumps(system))
    probe = dk.geometry.read_probe(path)
    assert probe.distances.item() == 30 and probe.landmarks["NAS"][1] == 90
    (standalone_path := tmp_path / "cap.csv").write_text("S1,0,0,0\nD1,30,0,0\nD2,,0,0\n")
    with pytest.raises(dk.InputError, match="D2 has no position"):
        dk.geometry.read_probe(standalone_path, wavelengths=[760])
    channels.write_text("source,detector\nS1,D2\n")
    assert_raises_with("channels.tsv: Line 2: the optode table has no detector 'D2'")
    path.write_text("S1,0,0,0\nS1,1,0,0\n")
    assert_raises_with("Line 2: 'S1' is listed twice")
    (tmp_path / "sub-1_coordsystem.json").write_text("[")
    assert_raises_with("coordsystem.json: this is not valid JSON")


def test_read_probe_unknown_optode_type_raises(tmp_path):
    (path := tmp_path / "optodes.csv").write_text("name,type,x,y\nS1,source,0,0\nX,dummy,30,0\n")
    with pytest.raises(dk.InputError, match="'X' is neither a source nor a detector"):
        dk.geometry.read_probe(path, wavelengths=[760])
