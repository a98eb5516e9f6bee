"""Running jobs in worker processes that live across runs, and keeping those workers busy."""

import json
import pickle
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from queue import Empty, LifoQueue, Queue
from typing import Any

from bench.plugins.loading import Module
from bench.records.records import FailureKind, RunRecord
from bench.terminal import say
from bench.training.environment import kind_of, process_environment
from bench.training.job import Job, OnEpoch, run_job

_START_WORKER = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from bench.sweep.worker import main; main(sys.argv[2])"
)


class Executor(ABC):
    """Something that runs jobs, either on this machine or on a cluster."""

    device_kind: str

    @property
    @abstractmethod
    def slots(self) -> int:
        """The number of jobs that can run at once."""

    def prepare(self, slots: int, jobs: int, threads: int) -> None:  # noqa: B027
        """Get ready before the first job. The default does nothing.

        This machine has memory for `slots` jobs at once. `jobs` jobs are to come, and each uses up
        to `threads` threads.
        """

    @abstractmethod
    def run(self, job: Job, on_epoch: OnEpoch) -> RunRecord:
        """Run a job, wait for it to end, and return its record.

        Up to `slots` threads call this at once.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the executor's processes and connections."""


class Worker:
    """A process that runs jobs on one device. It starts when first needed, and again if it dies.

    It is a plain subprocess. Unlike one of `multiprocessing`, it does not run the user's script
    again, it takes its own allocator settings, a daemonic Dask worker can start it, and its death
    affects no other worker.
    """

    def __init__(self, device: str) -> None:
        self.device = device
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._loaded_plugins: list[Module] = []
        self._lock = threading.Lock()

    def run(self, job: Job, on_epoch: OnEpoch) -> RunRecord:
        """Run a job in the worker's process, and return the job's record.

        If the process dies, the job is tried once more in a new process. If that dies too, the
        record is marked as lost.
        """
        plugins = [module for module in job.modules if not module.is_built_in]
        if self._loaded_plugins and self._loaded_plugins != plugins:
            self.stop()  # so that what one plug-in did to the process cannot affect another
        self._loaded_plugins = plugins
        for attempt in (1, 2):
            with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
                record = self._send_and_wait(job, on_epoch)
                if record.failure is FailureKind.STALLED:
                    self.stop()
                return record
            status = self.stop()
            if self._closed:
                break
            if attempt == 1:
                say(f"The worker for {job.title} died (status {status}); trying once more.")
        advice = "if memory ran out, lower --jobs or --set batch_size"
        reason = f"its worker died twice (status {status}); {advice}"
        return RunRecord(job.spec).failed(FailureKind.LOST, reason)

    def start(self, threads: int) -> "subprocess.Popen[bytes]":
        """Return the worker's process, which is started with `threads` threads if there is none.

        Raise `EOFError` if the worker has been closed.
        """
        with self._lock:
            if self._closed:
                raise EOFError
            if self._process is not None:
                return self._process
            path = json.dumps(sys.path, default=str)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START_WORKER, path, self.device],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=process_environment(threads),
                start_new_session=True,  # Ctrl-C is the driver's to handle
            )
            return self._process

    def _send_and_wait(self, job: Job, on_epoch: OnEpoch) -> RunRecord:
        """Send a job to the process, pass each epoch to `on_epoch`, and return the record."""
        process = self.start(job.spec.settings.threads)
        assert process.stdin and process.stdout
        process.stdin.write(pickle.dumps(pickle.dumps(job)))
        process.stdin.flush()
        while True:
            message = pickle.load(process.stdout)
            if isinstance(message, RunRecord):
                return message
            on_epoch(message)

    def stop(self) -> int | None:
        """Kill the process, and return its exit status, or None if there was no process.

        The next job starts a new process.
        """
        with self._lock:
            process = self._process
            self._process = None
        if not process:
            return None
        with suppress(OSError), process:  # leaving the block closes the pipes and waits
            process.kill()
        return process.wait()

    def close(self) -> None:
        """Kill the process, and let no other start."""
        self._closed = True
        self.stop()


class LocalExecutor(Executor):
    """An executor with `jobs` worker processes on this machine, assigned to the devices in turn."""

    def __init__(self, jobs: int, devices: list[str]) -> None:
        self._workers = [Worker(device) for device in islice(cycle(devices), jobs)]
        self.device_kind = kind_of(devices[0])
        self._in_process_lock = threading.Lock()
        self._idle: LifoQueue[Worker] = LifoQueue()

    @property
    def slots(self) -> int:
        return len(self._workers)

    def prepare(self, slots: int, jobs: int, threads: int) -> None:
        """Keep at most `slots` workers, and start as many of them as there are jobs to come."""
        del self._workers[slots:]
        for worker in reversed(self._workers):
            self._idle.put(worker)
        for worker in self._workers[:jobs]:  # they import PyTorch while the driver audits the data
            worker.start(threads)

    def run(self, job: Job, on_epoch: OnEpoch) -> RunRecord:
        worker = self._idle.get()
        try:
            if job.portable:
                return worker.run(job, on_epoch)
            with self._in_process_lock:  # a class from a script or a notebook exists only here
                return run_job(job, worker.device, on_epoch)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


JobSequence = Generator[Job, RunRecord, Any]
"""A generator that yields jobs one at a time, and is sent each job's record.

The generator's own code runs on the thread that calls `drive`.
"""


def drive(
    sequences: Iterable[JobSequence],
    executor: Executor,
    on_epoch: Callable[[Job, int], None],
    meanwhile: Callable[[], None],
) -> None:
    """Run every job of every sequence on the executor, with as many at once as it has slots.

    The jobs of one sequence run one after another. `meanwhile` is for the caller's own slow work,
    and is called only when no free slot is waiting for a job.
    """
    waiting = deque(sequences)
    ended: Queue[tuple[JobSequence, RunRecord | BaseException]] = Queue()
    running = 0

    def work(sequence: JobSequence, job: Job) -> None:
        try:
            ended.put((sequence, executor.run(job, partial(on_epoch, job))))
        except BaseException as error:
            ended.put((sequence, error))

    def start_next(sequence: JobSequence, record: RunRecord | None) -> bool:
        """Send a sequence its last record, start its next job, and return whether it had one."""
        try:
            job = sequence.send(record) if record else next(sequence)
        except StopIteration:
            return False
        threading.Thread(target=work, args=(sequence, job), daemon=True).start()
        return True

    while waiting or running:
        slots = executor.slots
        while waiting and running < slots:
            if start_next(waiting.popleft(), None):
                running += 1
        if running:
            meanwhile()
        with suppress(Empty):  # wake now and then, since a cluster may have grown
            sequence, outcome = ended.get(block=running > 0, timeout=5)
            if isinstance(outcome, BaseException):
                raise outcome
            if not start_next(sequence, outcome):
                running -= 1
