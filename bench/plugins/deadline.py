"""A deadline on work that calls a plug-in. A process of ours that passes it is ended.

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
"""How many times the limit a call may take that works through the whole log."""


@dataclass
class _Deadline:
    seconds: float
    files: Collection[str]
    thread: int
    waited: float = 0.0


_deadlines: list[_Deadline] = []
"""Only the last one counts."""


def limit_seconds() -> float:
    text = os.environ.get("BENCH_HOOK_SECONDS") or "60"
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"BENCH_HOOK_SECONDS is {text!r}. Give seconds, or 0 for no limit.")
    return float(text) or math.inf


@contextmanager
def deadline(factor: float = 1.0, files: Collection[str] = ()) -> Iterator[None]:
    """The block may take `factor` times the limit. A fault names the line that runs in `files`."""
    files = files or (_deadlines[-1].files if _deadlines else ())
    _deadlines.append(_Deadline(factor * limit_seconds(), files, threading.get_ident()))
    try:
        yield
    finally:
        _deadlines.pop()
        if _deadlines:  # which has just had a sign of life
            _deadlines[-1].waited = 0.0


def enforce_deadlines(end_process: Callable[[str], object]) -> None:
    """From now on, `end_process` is told of the first deadline that is passed."""
    threading.Thread(target=_watch, args=(end_process,), daemon=True).start()


def _watch(end_process: Callable[[str], object]) -> None:
    """Time is counted in looks, so that a suspended process does not seem to have hung."""
    while True:
        time.sleep(1)
        for current in _deadlines[-1:]:
            current.waited += 1
            if current.waited > current.seconds + 1:
                end_process(_fault(current))


def _fault(passed: _Deadline) -> str:
    gc.disable()  # in Python 3.11, a collection within `_current_frames` can deadlock
    stack = traceback.extract_stack(sys._current_frames()[passed.thread])
    calls = [frame for frame in stack if frame.filename in passed.files] or stack[-1:]
    place = f"{Path(calls[-1].filename).name}, line {calls[-1].lineno}"
    return (
        f"`{calls[0].name}` did not return within {passed.seconds:g} s ({place}); "
        "if it is only slow, raise BENCH_HOOK_SECONDS"
    )


def exit_with(fault: str) -> None:
    print(f"Error: {fault}.", file=sys.stderr, flush=True)
    os._exit(1)
