"""The batch runner: many items on worker processes or a Dask cluster."""

import operator
import os
import pickle
import queue
import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import cloudpickle

from dotkit.core.io.staging import discard_active_stages_and_exit
from dotkit.core.parallel import get_dask_client, get_thread_count
from dotkit.core.progress import track_progress

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_EXIT_TIMEOUT_SECONDS = 2.0


class WorkerError(RuntimeError):
    """The process that ran an item died, and died again when the item was retried."""


def run_batch[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    description: str,
    *,
    jobs: int | None = None,
) -> Generator[tuple[int, Result | WorkerError]]:
    """Call ``function`` on every item, and yield each index and result as it finishes.

    An item whose process dies is retried after the others, alone, since the usual cause is lack of
    memory. If it dies again, its result is a `WorkerError`. An exception from ``function`` ends
    the batch. Worker processes end when the generator is closed or this process ends.

    Parameters
    ----------
    function
        Called once for each item; in another process unless there is only one worker.
    items
        The arguments.
    description
        Label of the progress bar.
    jobs
        Number of processes. By default: the cluster of the current ``dask.distributed.Client`` if
        there is one, or else one process for each core.
    """
    client = get_dask_client() if jobs is None else None
    worker_count = min(jobs or get_thread_count(), len(items))
    results: Generator[tuple[int, Result | WorkerError]]
    if client is not None:
        results = _run_on_cluster(client, function, items)
    elif worker_count <= 1:
        results = ((index, function(item)) for index, item in enumerate(items))
    else:
        results = _run_with_retry(function, items, worker_count)
    with closing(results):
        yield from track_progress(results, description, len(items))


def _run_with_retry(
    function: Callable[[Any], Any], items: Sequence[Any], worker_count: int
) -> Generator[tuple[int, Any]]:
    payload, retries = cloudpickle.dumps(function), []
    with closing(_run_on_processes(payload, list(enumerate(items)), worker_count)) as results:
        for index, result in results:
            if isinstance(result, WorkerError):
                retries.append((index, items[index]))
            else:
                yield index, result
    yield from _run_on_processes(payload, retries, 1)


def _run_on_processes(
    payload: bytes, tasks: list[tuple[int, Any]], worker_count: int
) -> Generator[tuple[int, Any]]:
    """Give each worker one item at a time, so that a death is attributed to the right item."""
    pending = deque(tasks)
    threads = max(1, get_thread_count() // worker_count)
    workers: list[_Worker] = []
    running: dict[Any, tuple[_Worker, int]] = {}

    def submit_next(worker: "_Worker") -> None:
        if pending:
            index, item = pending.popleft()
            running[worker.connection] = worker, index
            worker.submit(item)

    try:
        while pending or running:
            # All are started before any is sent its function, so that they import concurrently.
            first_new = len(workers)
            for _ in range(min(worker_count - len(running), len(pending))):
                workers.append(_Worker(payload, threads))
            for worker in workers[first_new:]:
                submit_next(worker)
            for connection in wait(list(running)):
                worker, index = running.pop(connection)
                result = worker.receive()
                if not isinstance(result, WorkerError):
                    submit_next(worker)
                yield index, result
    finally:
        for worker in workers:
            worker.connection.close()
        for worker in workers:
            worker.join()


class _Worker:
    """A process that exits when ``connection`` closes, as it does if the parent is killed."""

    def __init__(self, payload: bytes, threads: int) -> None:
        # Unlike multiprocessing's "spawn", loky does not import the user's script again.
        from joblib.externals.loky.backend.process import LokyProcess

        environment = {name: os.environ.get(name, str(threads)) for name in _THREAD_VARIABLES}
        environment["DOTKIT_THREADS"] = str(threads)
        self.connection, child_connection = Pipe()
        self._unsent = [payload]
        self._process = LokyProcess(
            target=_serve_items, args=(child_connection,), daemon=True, env=environment
        )
        with child_connection:
            self._process.start()

    def submit(self, item: object) -> None:
        messages, self._unsent = [*self._unsent, cloudpickle.dumps(item)], []
        with suppress(ConnectionError):  # `receive` reports a dead process.
            for message in messages:
                self.connection.send_bytes(message)

    def receive(self) -> Any:
        try:
            message = self.connection.recv_bytes()
        except EOFError, OSError:
            self.join()
            return WorkerError(
                f"Its worker process died twice (exit code {self._process.exitcode}). The usual "
                "cause is lack of memory."
            )
        result, error = pickle.loads(message)
        if error is not None:
            raise error
        return result

    def join(self) -> None:
        self._process.join(_EXIT_TIMEOUT_SECONDS)
        if self._process.is_alive():  # It is in a call that holds the GIL.
            self._process.terminate()
            self._process.join()


def _serve_items(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl+C.
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def receive_until_closed() -> None:
        with suppress(EOFError, OSError):
            while True:
                messages.put(connection.recv_bytes())
        discard_active_stages_and_exit()

    threading.Thread(target=receive_until_closed, daemon=True).start()
    function = pickle.loads(messages.get())
    while True:
        try:
            reply = cloudpickle.dumps((function(pickle.loads(messages.get())), None))
        except Exception as error:
            error.add_note(f"In the worker process:\n{traceback.format_exc()}")
            reply = cloudpickle.dumps((None, error))
        with suppress(ConnectionError):
            connection.send_bytes(reply)


def _run_on_cluster(
    client: Any, function: Callable[[Any], Any], items: Sequence[Any]
) -> Generator[tuple[int, Any]]:
    from distributed import KilledWorker, as_completed

    # The function, with all that it holds, travels once, and outlives any worker that has it.
    shared = client.submit(partial(_return_argument, function), pure=False)
    futures = client.map(operator.call, [shared] * len(items), list(items), pure=False)
    indices = {future: index for index, future in enumerate(futures)}
    del futures
    try:
        for future in as_completed(list(indices)):
            try:
                result = future.result()
            except KilledWorker:
                result = WorkerError("Each Dask worker that ran it died. Check their memory limit.")
            yield indices.pop(future), result
    finally:
        client.cancel(list(indices))


def _return_argument[Value](value: Value) -> Value:
    return value
