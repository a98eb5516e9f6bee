"""The entry point of `python -m bench`, which sets up the process and runs the command line."""

import gc
import os
import sys

from bench.cli.main import CLOSED_PIPE, INTERRUPTED, main, repeat_lost_interrupt, reserve_stdout
from bench.plugins.deadline import enforce_deadlines, exit_with

if __name__ == "__main__":
    # PyTorch and MLflow make a million long-lived objects. If the garbage collector scanned them
    # again and again, and once more at exit, every command would take seconds longer.
    gc.set_threshold(50_000)
    enforce_deadlines(exit_with)
    reserve_stdout()
    sys.unraisablehook = repeat_lost_interrupt
    try:
        main()
    except SystemExit as ended:
        if ended.code == CLOSED_PIPE:
            os._exit(CLOSED_PIPE)  # an ordinary exit would flush into the pipe, and complain
        if ended.code == INTERRUPTED:
            # Ctrl-C can leave a lock held, such as logging's. A thread that needs it never ends,
            # and an ordinary exit would wait for that thread.
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        raise
    finally:
        sys.stdout.flush()
        sys.stdout = sys.stderr  # for what a plug-in prints at exit
        # Freezing skips the last collection, but Triton would report what is left as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
