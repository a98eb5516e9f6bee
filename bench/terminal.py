"""Progress and notices, all on stderr so that stdout holds only results."""

from rich.console import Console

# No markup: messages quote users' file and column names.
CONSOLE = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    CONSOLE.print(message)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
