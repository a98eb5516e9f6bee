"""Running a command, and turning its errors into messages and exit statuses."""

import errno
import io
import os
import signal
import sys
import textwrap
import threading
from typing import NoReturn

import click

from bench.cli.commands import commands
from bench.errors import InputError, RunsFailed

INTERRUPTED = 130
"""The exit status after Ctrl-C."""
CLOSED_PIPE = 141
"""The exit status once the reader of the output has gone, as a shell gives it to other programs."""


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run the command that the arguments name, print any error, and exit.

    The exit status is 0 for success, 1 if a run or a check failed, 2 for bad usage or input, 130
    after Ctrl-C, and 141 if the output's pipe was closed.
    """
    try:
        words = sys.argv[1:] if arguments is None else arguments
        # Calling `commands` itself would turn a closed pipe into the same exit as a plug-in's.
        with commands.make_context("python -m bench", list(words)) as context:
            status = commands.invoke(context)
    except click.exceptions.Exit as ended:
        status = ended.exit_code
    except BrokenPipeError:
        status = CLOSED_PIPE
    except click.ClickException as error:
        error.show()
        status = 2
    except KeyboardInterrupt:
        message = "Interrupted. Finished runs are saved; the same command goes on."
        status = _fail(message, INTERRUPTED)
    except InputError as error:
        status = _fail(f"Error: {error}", 2)
    except RunsFailed as error:
        status = _fail(textwrap.indent(str(error), "Failed: "), 1)
    except SystemExit as error:
        status = _fail(f"Error: a plug-in called sys.exit({error.code!r}). Mend or remove it.", 1)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "Finished runs are saved. Free some space, and repeat the command."
            status = _fail(f"Error: the disk is full ({error}). {advice}", 1)
        else:
            advice = "Check the path and its permissions; --out and BENCH_CACHE say where files go."
            status = _fail(f"Error: {error}. {advice}", 2)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> int:
    """Print the message on stderr, and return the exit status."""
    click.echo(message, err=True)
    return status


def repeat_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Handle an exception from a finaliser, and raise it again a moment later if it is a Ctrl-C.

    Python would only print that Ctrl-C, and the command would go on.
    """
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(unraisable)


def reserve_stdout() -> None:
    """Keep the process's standard output for what is written to `sys.stdout`.

    Whatever C code and subprocesses write to file descriptor 1 then goes to stderr.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding
        # "replace" is for a terminal whose encoding lacks the symbols in a table.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=encoding, errors="replace")
        os.dup2(2, 1)
