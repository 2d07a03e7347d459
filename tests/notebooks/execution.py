"""Running a notebook as a front end would, offline and without OpenGL."""

import os

from nbclient import NotebookClient
from nbclient.output_widget import OutputWidget

from tests.offline import create_offline_environment


class ListeningOutput(OutputWidget):
    """Collects what an Output widget shows, without echoing it to the kernel.

    nbclient sends the echo around asyncio, on the socket where it awaits the cell's reply. That
    can use up ZeroMQ's one wake-up, and the reply then lies unread until the timeout.
    """

    def sync_state(self):
        pass


def execute_notebook(notebook, directory, variables=None):
    """All the outputs of the notebook's cells and of its widgets."""
    client = NotebookClient(notebook, timeout=300)
    client.widget_registry["@jupyter-widgets/output"]["OutputModel"] = ListeningOutput
    with create_offline_environment(directory) as guard:
        environment = os.environ | guard | (variables or {})
        # With it, ipykernel would hide what compiled libraries write to standard error.
        environment.pop("PYTEST_CURRENT_TEST", None)
        client.execute(cwd=directory, env=environment)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    for states in notebook.metadata.get("widgets", {}).values():
        for widget in states["state"].values():
            outputs += widget["state"].get("outputs", [])
    return outputs
