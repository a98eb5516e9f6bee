import atexit
import gc
import os
import sys

from bench.cli.main import main
from bench.cli.output import reserve_stdout
from bench.plugins import watchdog


def _give_up(fault: str) -> None:
    print(f"Error: {fault}.", file=sys.stderr, flush=True)
    os._exit(1)


def _skip_last_sweep() -> None:
    if "triton" not in sys.modules:  # which would print whatever it finds unswept, as leaks
        gc.freeze()


if __name__ == "__main__":
    # PyTorch and MLflow make a million lasting objects. Sweeping them again and again, and once
    # more on the way out, would add seconds to every command.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_sweep)
    watchdog.last_resort = _give_up
    reserve_stdout()
    try:
        main()
    finally:
        sys.stdout.flush()
        sys.stdout = sys.stderr  # for what a plug-in prints at exit
