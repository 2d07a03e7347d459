import math
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from dotkit.core.batch_runner import WorkerError, run_batch


@pytest.mark.parametrize("jobs", [1, 2])
def test_run_batch_gives_each_result_with_its_index(jobs):
    results = dict(run_batch(math.factorial, range(5), "Test", jobs=jobs))
    assert results == {0: 1, 1: 1, 2: 2, 3: 6, 4: 24}


def test_run_batch_killed_worker_costs_only_an_item_that_dies_twice(tmp_path):
    def compute_square(number):
        marker = tmp_path / str(number)
        if number == 3 or (number == 1 and not marker.exists()):
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    results = dict(run_batch(compute_square, range(6), "Test", jobs=2))
    assert isinstance(results.pop(3), WorkerError)
    assert results == {0: 0, 1: 1, 2: 4, 4: 16, 5: 25}


def test_run_batch_exception_reaches_the_caller():
    with pytest.raises(ValueError, match="negative"):
        list(run_batch(math.factorial, [1, -1, 2], "Test", jobs=2))


BLOCKED_BATCH = """
import os, time
from dotkit.core.batch_runner import run_batch
from dotkit.core.io.atomic_write import stage_file

def write(name):
    with stage_file(name) as path:
        path.touch()
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(120)

list(run_batch(write, "abc", "Test", jobs=2))
"""


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_run_batch_workers_end_with_the_parent_and_leave_nothing(tmp_path, number):
    # A test runner in the background passes an ignored SIGINT on.
    program = f"import signal; signal.signal(2, signal.default_int_handler)\n{BLOCKED_BATCH}"
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        worker_pids = [int(parent.stdout.readline()) for _ in range(2)]
        parent.send_signal(number)
    deadline = time.monotonic() + 20
    while any(map(is_running, worker_pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not list(tmp_path.iterdir())
