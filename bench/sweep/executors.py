"""Where jobs run: in worker processes that live across runs, and are kept busy."""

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
    device_kind: str

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many jobs can run at once."""

    def prepare(self, slots: int, jobs: int, threads: int) -> None:  # noqa: B027
        """Before any job: this machine has memory for `slots` at once, and `jobs` are to come."""

    @abstractmethod
    def run(self, job: Job, on_epoch: OnEpoch) -> RunRecord:
        """Blocks until the job ends. Called from up to `slots` threads."""

    @abstractmethod
    def close(self) -> None: ...


class Worker:
    """One process, started when first needed and again if it dies.

    A plain subprocess, unlike `multiprocessing`, does not run the user's script again, takes
    its own allocator settings, can be started by a daemonic Dask worker, and dies alone.
    """

    def __init__(self, device: str) -> None:
        self.device = device
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._plugins_run: list[Module] = []
        self._lock = threading.Lock()

    def run(self, job: Job, on_epoch: OnEpoch) -> RunRecord:
        plugins = [module for module in job.modules if not module.is_built_in]
        if self._plugins_run and self._plugins_run != plugins:
            self.stop()  # whatever a plug-in has done to its process ends with that
        self._plugins_run = plugins
        for last_try in (False, True):
            with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
                record = self._ask(job, on_epoch)
                if record.failure is FailureKind.STALLED:
                    self.stop()
                return record
            status = self.stop()
            if self._closed:
                break
            if not last_try:
                say(f"The worker for {job.title} died (status {status}); trying once more.")
        advice = "if memory ran out, lower --jobs or --set batch_size"
        reason = f"its worker died twice (status {status}); {advice}"
        return RunRecord(job.spec).failed(FailureKind.LOST, reason)

    def start(self, threads: int) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._closed:
                raise EOFError
            path = json.dumps(sys.path, default=str)
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-c", _START_WORKER, path, self.device],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=process_environment(threads),
                start_new_session=True,  # Ctrl-C is the driver's to handle
            )
            return self._process

    def _ask(self, job: Job, on_epoch: OnEpoch) -> RunRecord:
        process = self.start(job.spec.settings.threads)
        assert process.stdin and process.stdout
        process.stdin.write(pickle.dumps(pickle.dumps(job)))
        process.stdin.flush()
        while not isinstance(message := pickle.load(process.stdout), RunRecord):
            on_epoch(message)
        return message

    def stop(self) -> int | None:
        """End the process, and give its exit status. The next job starts another."""
        with self._lock:
            process, self._process = self._process, None
        if not process:
            return None
        with suppress(OSError), process:  # leaving closes the pipes and waits
            process.kill()
        return process.wait()

    def close(self) -> None:
        self._closed = True
        self.stop()


class LocalExecutor(Executor):
    """`jobs` workers, dealt out over the devices."""

    def __init__(self, jobs: int, devices: list[str]) -> None:
        self._workers = [Worker(device) for device in islice(cycle(devices), jobs)]
        self.device_kind = kind_of(devices[0])
        self._in_process = threading.Lock()
        self._idle: LifoQueue[Worker] = LifoQueue()

    @property
    def slots(self) -> int:
        return len(self._workers)

    def prepare(self, slots: int, jobs: int, threads: int) -> None:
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
            with self._in_process:  # a class from a script or a notebook exists only here
                return run_job(job, worker.device, on_epoch)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


JobSequence = Generator[Job, RunRecord, Any]
"""Yields each job, and is sent its record. Its own code runs on the calling thread."""


def drive(
    sequences: Iterable[JobSequence],
    executor: Executor,
    on_epoch: Callable[[Job, int], None],
    meanwhile: Callable[[], None],
) -> None:
    """`meanwhile` is for slow work of the caller's: it is called once no slot is left waiting."""
    waiting = deque(sequences)
    ended: Queue[tuple[JobSequence, RunRecord | BaseException]] = Queue()
    running = 0

    def work(sequence: JobSequence, job: Job) -> None:
        try:
            ended.put((sequence, executor.run(job, partial(on_epoch, job))))
        except BaseException as error:
            ended.put((sequence, error))

    def advance(sequence: JobSequence, record: RunRecord | None) -> int:
        """Start the sequence's next job, and say how many jobs that started."""
        try:
            job = sequence.send(record) if record else next(sequence)
        except StopIteration:
            return 0
        threading.Thread(target=work, args=(sequence, job), daemon=True).start()
        return 1

    while waiting or running:
        slots = executor.slots
        while waiting and running < slots:
            running += advance(waiting.popleft(), None)
        if running:
            meanwhile()
        with suppress(Empty):  # wake now and then, since a cluster may have grown
            sequence, outcome = ended.get(block=running > 0, timeout=5)
            if isinstance(outcome, BaseException):
                raise outcome
            running += advance(sequence, outcome) - 1
