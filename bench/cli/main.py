"""`python -m bench`: the commands, and how they end."""

import errno
import sys
from typing import NoReturn

import click

import bench
from bench.cli import inspect, measure, results, train
from bench.errors import InputError
from bench.plugins.watchdog import Stalled

INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(version=bench.__version__, prog_name="Clockwise")
def commands() -> None:
    """Clockwise compares positional and temporal encodings in sequence recommenders.

    Start with `python -m bench run --all`, then `python -m bench ui`.
    """


for command in (
    *(
        train.run,
        train.advise,
        train.tune,
        train.ablate,
        train.export,
        measure.kernels,
        measure.probe,
        measure.capacity,
    ),
    *(inspect.check, inspect.data, inspect.list_everything),
    *(results.report, results.paper, results.ui),
):
    commands.add_command(command)


def main(arguments: list[str] | None = None) -> NoReturn:
    """Exit status: 0 done, 1 a run or a check failed, 2 bad usage or input."""
    try:
        status = commands(arguments, "python -m bench", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = 2
    except click.Abort:
        status = _fail(
            "Interrupted. Finished runs are saved; the same command goes on.", INTERRUPTED
        )
    except InputError as error:
        status = _fail(f"Error: {error}", 2)
    except Stalled as error:
        status = _fail(f"Error: {error}.", 1)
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
    click.echo(message, err=True)
    return status
