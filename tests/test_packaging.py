"""The lists that an installation, Binder and a citation depend on agree with the tree."""

import re
import tomllib
from fnmatch import fnmatch
from pathlib import Path

from packaging.requirements import Requirement

import dotkit

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def test_package_data_patterns_cover_every_file():
    settings = PYPROJECT["tool"]["setuptools"]
    patterns = ["*.py", *settings["package-data"]["*"]]
    for directory in settings["package-dir"].values():
        for path in (ROOT / directory).rglob("*"):
            parts = path.relative_to(ROOT / directory).parts
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                assert any(fnmatch(path.name, pattern) for pattern in patterns), path
                assert (path.parent / "__init__.py").exists(), path


def test_binder_pins_satisfy_dependencies():
    text = (ROOT / "binder" / "requirements.txt").read_text("utf-8")
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", text, re.MULTILINE))
    for needed in map(Requirement, PYPROJECT["project"]["dependencies"]):
        assert pins[needed.name] in needed.specifier


def test_checkout_and_binder_use_minimum_python():
    version = (ROOT / ".python-version").read_text("utf-8").strip()
    assert PYPROJECT["project"]["requires-python"] == f">={version}"
    assert (ROOT / "binder" / "runtime.txt").read_text("utf-8").strip() == f"python-{version}"


def test_citation_matches_package_version():
    assert f"\nversion: {dotkit.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
