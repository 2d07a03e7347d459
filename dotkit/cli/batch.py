"""Running a command on several files. A failure of one does not stop the others."""

import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import typer

from dotkit.cli.messages import translate_for_command
from dotkit.core.exceptions import DataWarning, InputError


@dataclass(frozen=True)
class Skipped:
    """A result that an earlier run finished."""

    name: str
    output_directory: Path


# A worker process returns its errors, since one file can hold several runs.
Outcome = str | Skipped | InputError


@dataclass(frozen=True)
class Job:
    """The processing of one file. ``run`` returns an outcome for each run in the file."""

    name: str
    output_directory: Path
    run: Callable[[], Sequence[Outcome]]


def run_jobs(jobs: Sequence[Job], description: str, failure_text: str) -> None:
    """Run the jobs and print their outcomes. ``failure_text`` ends the sentence "2 of 5 ..."."""
    from dotkit.core.batch_runner import WorkerError, run_batch

    run_job = partial(_run_job, is_batch=len(jobs) > 1)
    # A single job needs no progress bar and no worker processes.
    results = (
        run_batch(run_job, jobs, description)
        if len(jobs) > 1
        else ((0, run_job(job)) for job in jobs)
    )
    failure_count = total_count = 0
    with _clean_up_on_exit(jobs), closing(results):
        for index, result in results:
            if isinstance(result, WorkerError):
                result = [], [InputError(f"{jobs[index].name}: {result}")]
            messages, outcomes = result
            for message in messages:
                print(f"warning: {translate_for_command(message)}", file=sys.stderr)
            for outcome in outcomes:
                total_count += 1
                if isinstance(outcome, InputError):
                    failure_count += 1
                    print(f"error: {translate_for_command(str(outcome))}", file=sys.stderr)
                elif isinstance(outcome, Skipped):
                    print(
                        f"{outcome.name}: skipped. Its result exists already in "
                        f"{outcome.output_directory}, from the same input and options.",
                        file=sys.stderr,
                    )
                else:
                    print(outcome, flush=True)
    if failure_count and total_count == 1:
        raise typer.Exit(1)
    if failure_count:
        raise InputError(f"{failure_count} of {total_count} {failure_text}.")


@contextmanager
def record_warnings(*, reissue: bool = False) -> Iterator[list[str]]:
    """Yield a list that holds the block's distinct warnings after it exits."""
    messages: list[str] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DataWarning)
            yield messages
    finally:
        messages += dict.fromkeys(str(warning.message) for warning in caught)
        for message in messages if reissue else ():
            warnings.warn(message, DataWarning, stacklevel=1)


@contextmanager
def _clean_up_on_exit(jobs: Sequence[Job]) -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl+C, and remove what killed processes left, in any earlier run."""
    from dotkit.core.io.staging import remove_abandoned_stages

    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        # A stage lies in the nearest directory that existed when it was created.
        targets = {job.output_directory.expanduser().absolute() for job in jobs}
        for directory in targets.union(*(target.parents for target in targets)):
            remove_abandoned_stages(directory)


def _run_job(job: Job, is_batch: bool) -> tuple[list[str], Sequence[Outcome]]:
    with record_warnings() as messages:
        try:
            outcomes = job.run()
        except InputError as error:
            outcomes = [error]
        except Exception as error:
            if not is_batch:
                raise
            outcomes = [InputError(f"{job.name}: dotkit failed with {error!r}.")]
    return [f"{job.name}: {message}" for message in messages] if is_batch else messages, outcomes
