"""Progress bars that appear only for long operations."""

import multiprocessing
import sys
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 1.0


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    """Iterate over the items, with a progress bar after the first second.

    Other threads and processes show none, because they are part of a larger job or of a dashboard.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    display_options = (
        {"file": _NotebookLine(), "position": 0, "ascii": False} if _is_in_kernel() else {}
    )
    return tqdm(
        items,
        description,
        total,
        leave=False,
        delay=QUIET_SECONDS,
        mininterval=0.5,
        disable=not on_main_thread or multiprocessing.parent_process() is not None,
        **display_options,
    )


def print_status(description: str) -> None:
    """Announce a long step that has no progress bar, such as a first compilation."""
    # Notebooks colour standard error red, like a failure.
    print(f"{description} ...", file=sys.stdout if _is_in_kernel() else sys.stderr, flush=True)


def _is_in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _NotebookLine:
    """A file for tqdm that updates one output of a cell, and leaves it empty at the end."""

    def __init__(self) -> None:
        self._output: Any = None

    def write(self, text: str) -> None:
        line = text.strip()
        content = {"text/plain": line} if line else {"text/html": ""}
        if self._output is not None:
            self._output.update(content, raw=True)
        elif line:
            display = sys.modules["IPython"].display.display
            self._output = display(content, raw=True, display_id=True)

    def flush(self) -> None:
        pass
