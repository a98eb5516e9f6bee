"""A worker process: jobs come in on stdin, and epochs and records go out on stdout."""

import gc
import os
import pickle
import queue
import sys
import threading
from typing import Any


def main(device: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a plug-in's print must not corrupt the replies
    sys.stdout = sys.stderr
    jobs: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()

    gc.disable()  # collecting while PyTorch is imported costs a fifth of the time, and frees little
    import torch._dynamo  # noqa: F401 (the first optimiser would import it)

    from bench.experiment.job import run_job

    gc.freeze()
    gc.enable()

    def reply(message: Any) -> None:
        try:
            replies.write(pickle.dumps(message))
            replies.flush()
        except BrokenPipeError:
            os._exit(0)

    while True:
        reply(run_job(pickle.loads(jobs.get()), device, reply))


def _listen(jobs: "queue.Queue[bytes]") -> None:
    """Stdin closes when the driver ends, however it ends, and then so does this process."""
    try:
        with os.fdopen(os.dup(0), "rb") as requests:
            while True:
                jobs.put(pickle.load(requests))
    finally:
        os._exit(0)
