from jupyterlab.labapp import LabApp


def test_lab_copies_notebooks_and_keeps_modified_one(command, tmp_path, monkeypatch):
    launches = []
    monkeypatch.setattr(LabApp, "launch_instance", launches.append)
    directory = tmp_path / "my leçons"
    assert not command("lab", directory, "--no-browser", "--port", "9").failed
    assert launches == [[f"--ServerApp.root_dir={directory}", "--no-browser", "--port", "9"]]
    edited = min(directory.glob("*.ipynb"))
    edited.write_text("mine")
    assert f"Kept your {edited.name}" in command("lab", directory).err
    assert edited.read_text() == "mine"


def test_dashboard_unknown_name_lists_choices(command):
    outcome = command("dashboard", "nothing", "--no-browser")
    assert outcome.failed
    assert "recording" in outcome.err
