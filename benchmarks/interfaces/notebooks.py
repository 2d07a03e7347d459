"""Each notebook, from its kernel's start to its end. Memory is the kernel's and its workers'."""

import tempfile
from pathlib import Path

from benchmarks.harness import MemoryMonitor, run_in_fresh_process
from benchmarks.interfaces import inputs
from benchmarks.interfaces.timing import (
    create_cold_environment,
    format_cell,
    print_header,
    print_row,
    time_call,
)

ROOT = Path(__file__).parents[2]
HEAD = {"dk.geometry.atlas()": "inputs.build_fine_head()"}
BENCH = {"dk.validation.build_bench(": "inputs.build_dense_setup("}
FILE = {"FILE = None": "FILE = inputs_file"}
# For ten times the input: text in a lesson's code, and its replacement.
LARGE_REPLACEMENTS = {
    "00": HEAD,
    "01": FILE,
    "02": HEAD | {'dashboard("forward")': 'dashboard("forward", head=head)'},
    "03": BENCH,
    "04": BENCH,
    "05": {
        "subjects=2, sittings=2, runs=1": "subjects=2, sittings=2, runs=10",
        "subjects=2, sittings=2, runs=2": "subjects=2, sittings=2, runs=20",
        '"wedges", 2, 2, 2': '"wedges", 2, 2, 20',
    },
    "06": {"sfdi.example_tissue()": "sfdi.example_tissue(inputs.get_image_shape(10))"},
    "07": {"trials=60": "trials=600", "trials=150": "trials=1500"},
    "08": {"me.simulate(": "me.simulate(inputs.get_grid_shape(10), "},
    "09": FILE,
    "10": {"dk.fnirs.example()": "dk.fnirs.read(inputs_file)", "range(1, 11)": "range(1, 101)"},
}


def benchmark_notebooks(names: list[str], runs: list[str]) -> None:
    """The runs share a cache, so it is the first one that is cold."""
    print_header("Notebook", *runs)
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        if not names or path.name[:2] in names:
            with tempfile.TemporaryDirectory() as directory:
                variables = create_cold_environment(directory) if "cold" in runs else {}
                print_row(
                    f"`{path.stem}`",
                    *(measure_notebook(path, run, directory, variables) for run in runs),
                )


def measure_notebook(path: Path, run: str, directory: str, variables: dict[str, str]) -> str:
    import nbformat

    from tests.notebooks.execution import execute_notebook as execute

    notebook, working_directory = nbformat.read(path, 4), Path(tempfile.mkdtemp(dir=directory))
    if run == "large":
        enlarge_inputs(
            notebook,
            LARGE_REPLACEMENTS[path.name[:2]],
            run_in_fresh_process(inputs.write_recording, working_directory, 10),
        )
    with MemoryMonitor() as memory:
        duration = time_call(execute, notebook, working_directory, variables)
    return f"{format_cell(duration)}, {memory.child_bytes / 1e6:,.0f} MB"


def enlarge_inputs(notebook, changes: dict[str, str], file: Path) -> None:
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for old, new in changes.items():
        assert any(old in cell.source for cell in cells), f"The lesson no longer says {old}"
        for cell in cells:
            cell.source = cell.source.replace(old, new)
    cells[0].source = (
        f"import sys; sys.path.append({str(ROOT)!r})\n"
        f"from benchmarks.interfaces import inputs; inputs_file = {str(file)!r}\n{cells[0].source}"
    )
