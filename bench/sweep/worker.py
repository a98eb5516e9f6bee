"""A worker process: jobs come in on stdin, and epochs and records go out on stdout."""

import faulthandler
import gc
import os
import pickle
import queue
import sys
import threading
import time
from pathlib import Path
from typing import Any

from bench.plugins.deadline import enforce_deadlines, limit_seconds

_LONGEST_TIMER_SECONDS = 1e9


def main(device: str) -> None:
    """Run the jobs that arrive on stdin on this device, until stdin closes.

    Each epoch's number and each job's record are pickled to stdout.
    """
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a plug-in's print must not corrupt the replies
    sys.stdout = sys.stderr

    gc.disable()  # collecting while PyTorch is imported costs a fifth of the time, and frees little
    from bench.records.records import FailureKind, RunRecord
    from bench.training.job import run_job

    gc.freeze()
    gc.enable()
    # Listen only after the imports: on Windows, importing NumPy hangs while a thread reads stdin.
    jobs: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()

    def reply(message: Any) -> None:
        try:
            replies.write(pickle.dumps(message))
            replies.flush()
        except BrokenPipeError:
            os._exit(0)

    def give_up(fault: str) -> None:
        reply(RunRecord(job.spec).failed(FailureKind.STALLED, f"Stalled: {fault}"))
        os._exit(0)

    enforce_deadlines(give_up)
    seconds = min(5 * limit_seconds(), _LONGEST_TIMER_SECONDS)
    threading.Thread(target=_die_if_frozen, args=(max(seconds, 30),), daemon=True).start()
    while True:
        job = pickle.loads(jobs.get())
        reply(run_job(job, device, reply, load_code=True))


def _die_if_frozen(seconds: float) -> None:
    """End this process if its Python threads cannot run for this many seconds.

    This function restarts a `faulthandler` timer every second. A loop in C that holds the
    interpreter's lock stops every Python thread, but does not stop that timer.
    """
    with Path(os.devnull).open("w") as nowhere:
        while True:
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            time.sleep(1)


def _listen(jobs: "queue.Queue[bytes]") -> None:
    """Put each pickled job from stdin into the queue, and end this process when stdin closes.

    Stdin closes whenever the driver ends, even if the driver is killed.
    """
    try:
        with os.fdopen(os.dup(0), "rb") as requests:
            while True:
                jobs.put(pickle.load(requests))
    finally:
        os._exit(0)
