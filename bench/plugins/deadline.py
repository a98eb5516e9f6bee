"""Time limits on calls into plug-ins. A process that Clockwise started is ended if it passes one.

A caller's own process, such as a notebook's, is never ended, and so has no deadline.
"""

import gc
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.errors import InputError

SLOW = 30
"""The factor on the time limit for a call that works through the whole event log."""


@dataclass
class _Deadline:
    """The time limit of one running block, and the seconds that it has used so far."""

    seconds: float
    files: Collection[str]
    thread: int
    waited: float = 0.0


_deadlines: list[_Deadline] = []
"""The deadlines of the nested blocks that are running. Only the innermost, the last, counts."""


def limit_seconds() -> float:
    """Return the time limit from `BENCH_HOOK_SECONDS`: 60 s if unset, and infinity for 0."""
    text = os.environ.get("BENCH_HOOK_SECONDS") or "60"
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"BENCH_HOOK_SECONDS is {text!r}. Give seconds, or 0 for no limit.")
    seconds = float(text)
    return math.inf if seconds == 0 else seconds


@contextmanager
def deadline(factor: float = 1.0, files: Collection[str] = ()) -> Iterator[None]:
    """Allow the block `factor` times the time limit, in a process that enforces deadlines.

    If the block takes longer, the message names the line that is running in `files`. By default
    these are the files of the enclosing deadline.
    """
    if not files and _deadlines:
        files = _deadlines[-1].files
    _deadlines.append(_Deadline(factor * limit_seconds(), files, threading.get_ident()))
    try:
        yield
    finally:
        _deadlines.pop()
        if _deadlines:  # the enclosing block has made progress, so its wait starts again
            _deadlines[-1].waited = 0.0


def enforce_deadlines(end_process: Callable[[str], object]) -> None:
    """Start a thread that calls `end_process` with a message when a deadline is passed."""
    threading.Thread(target=_watch, args=(end_process,), daemon=True).start()


def _watch(end_process: Callable[[str], object]) -> None:
    """Check the innermost deadline every second, and call `end_process` if it has passed.

    It counts checks and not clock time, so that a suspended process does not seem to have hung.
    """
    while True:
        time.sleep(1)
        try:
            current = _deadlines[-1]
        except IndexError:  # a test for emptiness would race with the thread that pops
            continue
        current.waited += 1
        if current.waited > current.seconds + 1:
            end_process(_fault(current))


def _fault(passed: _Deadline) -> str:
    """Return a message that names the call that passed its deadline, and the line it is on."""
    gc.disable()  # in Python 3.11, a collection within `_current_frames` can deadlock
    stack = traceback.extract_stack(sys._current_frames()[passed.thread])
    calls = [frame for frame in stack if frame.filename in passed.files]
    if not calls:
        calls = [stack[-1]]
    place = f"{Path(calls[-1].filename).name}, line {calls[-1].lineno}"
    return (
        f"`{calls[0].name}` did not return within {passed.seconds:g} s ({place}); "
        "if it is only slow, raise BENCH_HOOK_SECONDS"
    )


def exit_with(fault: str) -> None:
    """Print `fault` as an error, and end the process at once with the exit status 1."""
    print(f"Error: {fault}.", file=sys.stderr, flush=True)
    os._exit(1)
