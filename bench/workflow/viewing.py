"""`ui`: an output folder in MLflow, leaderboards first."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.errors import InputError, describe
from bench.report.tracking.server import HOST, require_free, serving
from bench.report.tracking.store import Tracking, external_uri
from bench.report.tracking.updates import update_of_everything
from bench.report.tracking.views import views_of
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
    with _explained():
        tracking, links, import_runs = _with_leaderboards(out)
    with ExitStack() as stack:
        server = None if remote else stack.enter_context(serving(tracking.uri, out, port))
        root = external_uri().rstrip("/") if remote else f"http://{HOST}:{port}"

        def stay() -> int:
            with _explained():
                import_runs()
            if not server:
                return 0
            say("Serving until Ctrl-C.")
            server.wait()
            say("MLflow's server stopped by itself.")
            return 1

        yield View([(name, root + path) for name, path in links], stay)


def _with_leaderboards(out: Path) -> tuple[Tracking, list[tuple[str, str]], Callable[[], object]]:
    """The store, links whose rows are all in it, and the import of its runs.

    The folder is locked only while it is read. A command that is running in it keeps its own
    tables current, and is left to it.
    """
    try:
        with open_folder(out) as folder:
            folder.save_state()
            read_at = (out / "runs").stat().st_mtime_ns
    except BusyError:
        folder = OutputFolder(out)
        tracking = Tracking(out, folder.id)
        return tracking, list(tracking.links(views_of(folder.tables()))), lambda: None
    tracking = Tracking(out, folder.id)
    update = update_of_everything(folder.tables(), out)
    tracking.write_all([entry for entry in update.backlog if not entry.is_result])
    tracking.save_views(update.views)
    if (
        out / "runs"
    ).stat().st_mtime_ns == read_at:  # else a run has rows that this update does not know
        tracking.remove_stale(update.current_keys)
    runs = [entry for entry in update.backlog if entry.is_result]
    return tracking, list(tracking.links(update.views)), lambda: tracking.import_backlog(runs)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        raise InputError(
            f"MLflow's store cannot be used ({describe(error)}). Check MLFLOW_TRACKING_URI, "
            "or remove mlflow.db to have it built again from the records."
        ) from error
