"""Running jobs on a Dask cluster that shares no file system with the driver.

Only plain data travels: a spec, the text of its code and, once per machine, the prepared log.
Each of a Dask worker's threads keeps a worker process of its own, as the local executor does.
"""

import getpass
import logging
import pickle
import tempfile
import threading
import uuid
import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from bench.errors import InputError, describe
from bench.records.json_form import from_json, to_json
from bench.records.records import FailureKind, RunRecord
from bench.records.setup import PROTOCOL_VERSION
from bench.storage import cache_folder, cached_folder
from bench.sweep.executors import Executor, Worker
from bench.terminal import say
from bench.training.environment import devices_for, kind_of
from bench.training.job import Job, OnEpoch

IDLE_SECONDS = 60.0
"""A worker's process ends after this long without a job: a killed driver cannot say goodbye."""

# Plain Python, so that a worker without Clockwise can answer instead of shutting down.
_ASK_PROTOCOL = (
    "(find := __import__('importlib.util').util.find_spec)('bench') and find('bench.records') and "
    "__import__('bench.records.setup').records.setup.PROTOCOL_VERSION"
)


class ClusterExecutor(Executor):
    def __init__(self, address: str, device: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError("--scheduler needs Dask: pip install 'dask[distributed]'.") from error
        self.device = device
        self.session = uuid.uuid4().hex
        try:
            self.client: Any = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({describe(error)}). "
                "Start one with `dask scheduler`, or leave out --scheduler."
            ) from error
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Sending large graph")
        if not self.client.nthreads():
            say(f"Waiting for a worker. Start one with `dask worker {address}`.")
            self.client.wait_for_workers(1)
        for worker, protocol in self.client.run(eval, _ASK_PROTOCOL, {}).items():
            if protocol != PROTOCOL_VERSION:
                self.client.close()
                raise InputError(f"Install this version of Clockwise on the Dask worker {worker}.")
        self._slots = 1
        self.device_kind = self._common_kind(device)

    def _common_kind(self, device: str) -> str:
        """The kind of device is part of a result's key, so all workers must use one."""
        if device != "auto":
            return kind_of(device)
        kinds = {kind_of(found[0]) for found in self.client.run(devices_for, "auto").values()}
        if len(kinds) > 1:
            say("Only some workers have a GPU, so all use their CPU.")
        self.device = kinds.pop() if len(kinds) == 1 else "cpu"
        return self.device

    @property
    def slots(self) -> int:
        if self.client.status == "running":
            self._slots = max(1, sum(self.client.nthreads().values()))
        return self._slots

    def run(self, job: Job, on_epoch: OnEpoch) -> RunRecord:
        record = RunRecord(job.spec)
        if not job.portable:
            reason = "a cluster needs its code in a file; pass that as a plug-in"
            return record.failed(FailureKind.ERROR, reason)
        try:
            answer = self._submit(job, []) or self._submit(job, list(job.data.iterdir()))
        except Exception as error:  # whatever the cluster did, the other runs go on
            return record.failed(FailureKind.LOST, f"the cluster lost it ({describe(error)})")
        result = from_json(answer)
        assert isinstance(result, RunRecord)
        return result

    def _submit(self, job: Job, paths: list[Path]) -> str:
        files = pickle.dumps({path.name: path.read_bytes() for path in paths})
        plain = pickle.dumps(replace(job, checkpoint=None))
        # Scattered data is lost with its worker, so the log travels inside the task.
        arguments = plain, self.session, self.device, files
        return str(self.client.submit(run_remotely, *arguments, pure=False).result())

    def close(self) -> None:
        self.client.close()


_this_thread = threading.local()


def _own_number() -> int:
    """The lowest that no other thread of any worker on this machine has, for sharing out GPUs."""
    if not hasattr(_this_thread, "number"):
        folder = Path(tempfile.gettempdir(), f"clockwise-workers-{getpass.getuser()}")
        folder.mkdir(exist_ok=True)
        for number in count():
            with suppress(filelock.Timeout):  # the system frees the lock when its process ends
                _this_thread.lock = filelock.FileLock(folder / str(number)).acquire(timeout=0)
                _this_thread.number = number
                break
    return int(_this_thread.number)


def run_remotely(pickled_job: bytes, session: str, device: str, pickled_files: bytes) -> str:
    """The job's record as JSON, or nothing if this machine has yet to be sent the log."""
    job: Job = pickle.loads(pickled_job)
    folder = cache_folder() / "received" / job.spec.fingerprint
    if not folder.is_dir():
        if not (files := pickle.loads(pickled_files)):
            return ""
        with cached_folder(folder) as partial:
            for name, content in files.items():
                (partial / name).write_bytes(content)

    state = _this_thread.__dict__
    if idle := state.pop("idle", None):
        idle.cancel()
        idle.join()
    if state.get("session") != session:  # a fresh process forgets an earlier driver's plug-ins
        if "worker" in state:
            state["worker"].close()
        devices = devices_for(device)
        state.update(session=session, worker=Worker(devices[_own_number() % len(devices)]))
    record = state["worker"].run(replace(job, data=folder), lambda epoch: None)
    idle = state["idle"] = threading.Timer(IDLE_SECONDS, state["worker"].stop)
    idle.daemon = True
    idle.start()
    return to_json(record)
