import sys
from types import SimpleNamespace

import pytest

from dotkit.cli import main


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs ``dotkit`` in this process. A traceback would fail the test."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["dotkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(failed=bool(stop.value.code), out=out, err=f"{err}{stop.value.code}")

    return run_command
