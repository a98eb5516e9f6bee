"""python -m benchmarks.reference make|list|docs, from the root of a checkout."""

import sys
from pathlib import Path

import click

from bench.errors import InputError
from bench.records.store import Store
from bench.results.tables import Tables
from benchmarks.reference import REFERENCE, ROOT
from benchmarks.reference.plan import PIECES

_pieces = click.argument("pieces", nargs=-1, type=click.Choice(list(PIECES)), metavar="[PIECE]...")


def _plan(pieces: tuple[str, ...]) -> list[str]:
    return [command for piece in pieces or PIECES for command in PIECES[piece]]


@click.group()
def reference() -> None:
    """Make the reference results, or the tables in the documentation that quote them."""


@reference.command()
@_pieces
@click.option("--out", type=click.Path(path_type=Path), default=REFERENCE, metavar="DIR")
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Runs at once.")
def make(pieces: tuple[str, ...], out: Path, jobs: int | None) -> None:
    """Run what the folder lacks of these pieces, or of all. It can be stopped and repeated."""
    from benchmarks.reference import making

    options = ["--device", "cpu", "--no-predictions", *(["--jobs", str(jobs)] if jobs else [])]
    sys.exit(not making.make(_plan(pieces), out, options))


@reference.command("list")
@_pieces
def list_commands(pieces: tuple[str, ...]) -> None:
    """Show the commands that `make` runs."""
    for piece in pieces or PIECES:
        click.echo(f"# {piece}")
        for command in _plan((piece,)):
            click.echo(f"python -m bench {command}")


@reference.command()
def docs() -> None:
    """Rewrite the measured tables and the pictures from the committed records."""
    from benchmarks.reference.evidence import Evidence
    from benchmarks.reference.overview import overview
    from benchmarks.reference.pages import refreshed_pages
    from benchmarks.reference.sizes import curves

    evidence = Evidence(Tables(Store(REFERENCE)))
    for picture in (overview(evidence), curves(evidence)):
        picture.saved(ROOT / "docs")
    for path, text in refreshed_pages(evidence).items():
        if path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")
            click.echo(f"Rewritten: {path}")


if __name__ == "__main__":
    try:
        reference(prog_name="python -m benchmarks.reference")
    except InputError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
