"""`ui`: an output folder in MLflow, leaderboards first."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench.errors import InputError, describe
from bench.report.tracking.entries import entries
from bench.report.tracking.server import HOST, require_free, serving
from bench.report.tracking.store import Tracking, external_uri
from bench.terminal import say
from bench.workflow.folder import BusyError, OutputFolder, open_folder, require_records


@dataclass(frozen=True)
class View:
    links: list[tuple[str, str]]
    stay: Callable[[], int]
    """Imports the remaining runs, then serves until interrupted."""


@contextmanager
def viewing(out: Path, port: int) -> Iterator[View]:
    require_records(out)
    remote = external_uri().startswith(("http://", "https://"))
    if not remote:
        require_free(port)
    say("Starting MLflow.")
    tracking = _bring_up_to_date(out, leaderboards_only=True)
    with ExitStack() as stack:
        server = None if remote else stack.enter_context(serving(tracking.uri, out, port))
        root = external_uri().rstrip("/") if remote else f"http://{HOST}:{port}"

        def stay() -> int:
            _bring_up_to_date(out, leaderboards_only=False)
            if not server:
                return 0
            say("Serving until Ctrl-C.")
            server.wait()
            say("MLflow's server stopped by itself.")
            return 1

        yield View([(name, root + path) for name, path in tracking.links()], stay)


def _bring_up_to_date(out: Path, leaderboards_only: bool) -> Tracking:
    """A command that is running in the folder does this itself, and is left to it."""
    try:
        with suppress(BusyError), open_folder(out) as folder:
            folder.save_state()
            tracking = Tracking(out, folder.id)
            wanted = entries(folder.contents(), out)
            if leaderboards_only:
                tracking.write(
                    each for each in wanted if each.tags["kind"] in ("summary", "tables")
                )
            else:
                tracking.sync(wanted)
            return tracking
        return Tracking(out, OutputFolder(out, None).id)
    except (InputError, OSError):
        raise
    except Exception as error:
        raise InputError(
            f"MLflow's store cannot be used ({describe(error)}). Check MLFLOW_TRACKING_URI, "
            "or remove mlflow.db to have it built again from the records."
        ) from error
