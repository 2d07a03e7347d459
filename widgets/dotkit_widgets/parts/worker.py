"""Running a dashboard's computation off the event loop, and collecting its warnings."""

import asyncio
import contextvars
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import panel as pn

from dotkit.core.exceptions import DataWarning

# A session uses one thread at a time, so a full classroom can work without queueing.
_EXECUTOR = ThreadPoolExecutor(64, "dotkit-dashboard")
_warning_messages: contextvars.ContextVar[list[str]] = contextvars.ContextVar("warning_messages")


@contextmanager
def collect_warnings(messages: list[str]) -> Iterator[None]:
    """Append the text of this thread's `DataWarning` warnings to ``messages``."""
    _install_warning_handler()
    token = _warning_messages.set(messages)
    try:
        yield
    finally:
        _warning_messages.reset(token)


def cache_stage[Value](stage: Callable[..., Value], max_size: int = 1) -> Callable[..., Value]:
    """Cache the last ``max_size`` results of ``stage``, and replay their warnings on each call.

    Arguments are compared by equality, so they need not be hashable. Exceptions are not cached.
    """
    entries: list[tuple[tuple, Value, list[str]]] = []  # The most recently used is first.

    def get_result(*inputs: Any) -> Value:
        nonlocal entries
        entry = next((entry for entry in entries if entry[0] == inputs), None)
        messages = entry[2] if entry else []
        try:
            if entry is None:
                with collect_warnings(messages):
                    entry = inputs, stage(*inputs), messages
        finally:
            _warning_messages.get([]).extend(messages)
        entries = [entry, *(other for other in entries if other is not entry)][:max_size]
        return entry[1]

    return get_result


async def run_in_thread[Value](task: Callable[[], Value]) -> Callable[[], Value]:
    """Run ``task`` on a worker thread. The returned function returns its result, or raises."""
    future = asyncio.get_running_loop().run_in_executor(_EXECUTOR, task)
    await asyncio.wait([future])
    future.exception()  # Marks it as retrieved, in case the caller discards the result.
    return future.result


class Worker[Request]:
    """Runs one request at a time. Of those submitted meanwhile, only the last is run.

    ``on_done(request, get_result)`` is called where it is safe to update the page. ``get_result``
    returns ``run(request)``, or raises its exception.
    """

    def __init__(
        self,
        run: Callable[[Request], object],
        on_done: Callable[[Request, Callable[[], object]], None],
    ) -> None:
        self._run, self._on_done = run, on_done
        self.pending: Request | None = None
        self._is_running = False

    async def wait_until_idle(self) -> None:
        """Return when all submitted requests are done."""
        while self._is_running:
            await asyncio.sleep(0.02)

    def submit(self, request: Request) -> None:
        """Schedule ``request``. Without an event loop, it runs before this call returns."""
        self.pending = request
        if self._is_running:
            return
        self._is_running = True
        if _is_event_loop_running():
            pn.state.execute(self._run_pending)
        else:
            self.pending = None
            self._finish_request(request, partial(self._run, request))

    async def _run_pending(self) -> None:
        request, self.pending = self.pending, None
        assert request is not None
        get_result = await run_in_thread(partial(self._run, request))
        pn.state.execute(partial(self._finish_request, request, get_result), schedule=True)

    def _finish_request(self, request: Request, get_result: Callable[[], object]) -> None:
        try:
            self._on_done(request, get_result)
        finally:
            self._is_running = False
            if self.pending is not None:
                self.submit(self.pending)


def _is_event_loop_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


@cache
def _install_warning_handler() -> None:
    # catch_warnings is process-wide, and would show one session the warnings of another.
    show_warning = warnings.showwarning

    def route_warning(message: Any, category: type[Warning], *location: Any) -> None:
        messages = _warning_messages.get(None)
        if messages is not None and issubclass(category, DataWarning):
            messages.append(str(message))
        else:
            show_warning(message, category, *location)

    warnings.showwarning = route_warning  # type: ignore[assignment]
    warnings.filterwarnings("always", category=DataWarning, append=True)
