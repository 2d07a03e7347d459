"""Sphinx extension that copies the lessons into the manual, with static figures for widgets."""

import re
from pathlib import Path

import nbformat
from sphinx.application import Sphinx

LESSON_DIRECTORY = Path(__file__).parents[1] / "notebooks"
INTERACTIVE_CALL = re.compile(r"^dw\.(dashboard|show_scene)\(", re.MULTILINE)
# A page has no kernel, so each slider's function is called once, at the slider's initial value.
STATIC_INTERACT = """
import ipywidgets
from IPython.display import display

def interact_once(**controls):
    def call(function):
        widgets = ipywidgets.interactive(function, **controls).kwargs_widgets
        result = function(**{widget._kwarg: widget.value for widget in widgets})
        if result is not None:
            display(result)
    return call

ipywidgets.interact = interact_once
"""


def copy_lessons(app: Sphinx) -> None:
    """Write each lesson to ``lessons/``, where MyST-NB executes it."""
    (output_directory := Path(app.srcdir, "lessons")).mkdir(exist_ok=True)
    for path in LESSON_DIRECTORY.glob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        for index, cell in enumerate(notebook.cells):
            if cell.cell_type == "code" and INTERACTIVE_CALL.search(cell.source):
                text = f"```python\n{cell.source}\n```\n\n*Run the lesson to use this view.*"
                notebook.cells[index] = nbformat.v4.new_markdown_cell(text, id=cell.id)
            elif "dw.CortexView(" in cell.source:  # Later cells use the view, so this one runs.
                cell.metadata["tags"] = ["remove-output"]
        metadata = {"tags": ["remove-cell"]}
        notebook.cells.insert(0, nbformat.v4.new_code_cell(STATIC_INTERACT, metadata=metadata))
        nbformat.write(notebook, output_directory / path.name)


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension."""
    app.connect("builder-inited", copy_lessons)
    return {"parallel_read_safe": True}
