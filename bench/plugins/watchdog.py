"""Ending a call into a plug-in that does not return.

A thread looks at the watched thread's stack now and then, so the calls themselves cost nothing.
"""

import ctypes
import gc
import math
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from bench.errors import InputError

DEFAULT_SECONDS = 60.0
SLOW = 30
"""How many times as long a call may take that works through the whole log."""
_GRACE_SECONDS = 3.0
_LOOKING = threading.Lock()

last_resort: Callable[[str], object] | None = None
"""Given the fault, ends the process. It is for a call that sleeps, or swallows the interruption."""


class Stalled(Exception):
    """A call into a plug-in took longer than its limit."""


class _Interrupted(BaseException):
    """Raised in the watched thread; `except Exception` in a plug-in lets it pass."""


def limit_seconds() -> float:
    text = os.environ.get("BENCH_HOOK_SECONDS") or str(DEFAULT_SECONDS)
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"BENCH_HOOK_SECONDS is {text!r}. Give seconds, or 0 for no limit.")
    return float(text) or math.inf


@contextmanager
def watched(
    files: Collection[str], factor: float = 1.0, slow_calls: Collection[str] = ()
) -> Iterator[None]:
    """Raises `Stalled` if one call into `files` lasts longer than `factor` times the limit."""
    watch = _Watch(files, factor * limit_seconds(), slow_calls)
    watch.start()
    try:
        yield
    except _Interrupted:
        raise Stalled(watch.fault) from None
    finally:
        watch.ended.set()


class _Watch(threading.Thread):
    def __init__(self, files: Collection[str], seconds: float, slow_calls: Collection[str]) -> None:
        super().__init__(daemon=True)
        self.files = set(files)
        self.seconds = seconds
        self.slow_calls = slow_calls
        self.watched_thread = threading.get_ident()
        self.callers = set(_stack(sys._getframe()))
        self.ended = threading.Event()
        self.fault = ""

    def run(self) -> None:
        """Time is counted in looks, so that a suspended process does not seem to have hung."""
        call, waited = None, 0.0
        pause = min(1.0, self.seconds / 4)
        while not self.ended.wait(pause):
            waited += pause
            frames = self._plugin_frames()
            if not frames or frames[-1] is not call:
                call, waited = frames[-1] if frames else None, 0.0
                continue
            name = frames[-1].f_code.co_name
            limit = self.seconds * (SLOW if name in self.slow_calls else 1)
            if waited > limit:
                self._interrupt(name, limit, innermost=frames[0])
                return

    def _plugin_frames(self) -> list[FrameType]:
        stack = _stack(_current_frame(self.watched_thread))
        frames = (frame for frame in stack if frame not in self.callers)
        return [frame for frame in frames if frame.f_code.co_filename in self.files]

    def _interrupt(self, call: str, limit: float, innermost: FrameType) -> None:
        place = f"{Path(innermost.f_code.co_filename).name}, line {innermost.f_lineno}"
        self.fault = (
            f"`{call}` did not return within {limit:g} s ({place}); "
            "if it is only slow, raise BENCH_HOOK_SECONDS"
        )
        thread = ctypes.c_ulong(self.watched_thread)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Interrupted))
        if not self.ended.wait(_GRACE_SECONDS) and last_resort:
            last_resort(self.fault)


def _current_frame(thread: int) -> FrameType | None:
    """In Python 3.11, a garbage collection within `_current_frames` can deadlock the process."""
    with _LOOKING:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return sys._current_frames().get(thread)
        finally:
            if was_collecting:
                gc.enable()


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first."""
    while frame:
        yield frame
        frame = frame.f_back
