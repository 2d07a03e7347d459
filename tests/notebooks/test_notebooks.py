import re
from pathlib import Path

import nbformat
import pytest

from tests.notebooks.execution import execute_notebook

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@parametrize_notebooks
def test_notebook_has_no_outputs(path):
    cells = nbformat.read(path, 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_notebook_has_lesson_sections(path):
    parts = [f"# Lesson {int(path.name[:2])}. ", "You will learn to", "The idea.", ". Explore"]
    parts += ["dw.dashboard(", "## Exercise", "<details>", "## With your own data", "## Cite"]
    text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    offsets = [text.index(part) for part in parts]
    assert offsets == sorted(offsets)


@parametrize_notebooks
def test_notebook_and_answers_run_offline_without_opengl(path, tmp_path):
    notebook = nbformat.read(path, 4)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for answer in re.findall(r"<details>.*?</details>", prose, re.DOTALL):
        blocks = re.findall(r"```python\n(.*?)```", answer, re.DOTALL)
        notebook.cells += map(nbformat.v4.new_code_cell, blocks)
    outputs = execute_notebook(notebook, tmp_path)
    nbformat.write(notebook, tmp_path / path.name)  # To look at after a failure.

    red = "".join(output["text"] for output in outputs if output.get("name") == "stderr")
    assert not re.search(r"%\||WARN\||first use|(Runtime|User|Future|Deprecation)Warning", red), red
    # ipywidgets and dashboards catch their errors and show them, so the cell itself succeeds.
    assert not [output for output in outputs if output["output_type"] == "error"]
    assert not any(re.search(r"class=\S*quot;error", str(output)) for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_progress_bar_is_cleared_from_cell(tmp_path):
    code = """
import time
from dotkit.core import progress
progress.QUIET_SECONDS = 0.1
for _ in progress.track_progress(range(2), "Waiting"):
    time.sleep(0.55)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    assert [output["data"] for output in execute_notebook(notebook, tmp_path)] == [
        {"text/html": ""}
    ]


def test_start_notebook_links_lessons_in_order():
    links = re.findall(r"\]\((\w+\.ipynb)\)", NOTEBOOKS[0].read_text("utf-8"))
    assert links == [path.name for path in NOTEBOOKS[1:]]
