"""Keeping an executor busy. A chain's jobs run in order, and chains run side by side."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, Queue
from typing import Any

from bench.experiment.executors import Executor
from bench.experiment.job import Job
from bench.store.records import RunRecord

Chain = Generator[Job, RunRecord, Any]
"""Yields each job, and is sent its record. Its own code runs on the calling thread."""


def drive(
    chains: Iterable[Chain],
    executor: Executor,
    on_epoch: Callable[[Job, int], None],
    meanwhile: Callable[[], None],
) -> None:
    """`meanwhile` is for slow work of the caller's: it is called once no slot is left waiting."""
    waiting = deque(chains)
    ended: Queue[tuple[Chain, RunRecord | BaseException]] = Queue()
    running = 0

    def work(chain: Chain, job: Job) -> None:
        try:
            ended.put((chain, executor.run(job, partial(on_epoch, job))))
        except BaseException as error:
            ended.put((chain, error))

    def advance(chain: Chain, record: RunRecord | None) -> int:
        """Start the chain's next job, and say how many jobs that started."""
        try:
            job = chain.send(record) if record else next(chain)
        except StopIteration:
            return 0
        threading.Thread(target=work, args=(chain, job), daemon=True).start()
        return 1

    while waiting or running:
        slots = executor.slots
        while waiting and running < slots:
            running += advance(waiting.popleft(), None)
        if running:
            meanwhile()
        with suppress(Empty):  # wake now and then, since a cluster may have grown
            chain, outcome = ended.get(block=running > 0, timeout=5)
            if isinstance(outcome, BaseException):
                raise outcome
            running += advance(chain, outcome) - 1
