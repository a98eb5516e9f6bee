"""Standard output holds a command's results, and nothing that a plug-in prints."""

import io
import os
import sys
from contextlib import redirect_stdout
from typing import Any

import click

_RESULTS = "bench.results"


class Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta[_RESULTS] = sys.stdout
        with redirect_stdout(sys.stderr):
            return super().invoke(ctx)


def show(text: object = "") -> None:
    click.echo(text, file=click.get_current_context().meta[_RESULTS])


def reserve_stdout() -> None:
    """For a whole process: what C code and subprocesses write goes to stderr too."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding
        # "replace" is for a terminal that lacks a table's signs.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=encoding, errors="replace")
        os.dup2(2, 1)
