"""MLflow's UI on loopback, which ends when the command that started it does."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.errors import InputError
from bench.report.tracking.database import artifacts_uri
from bench.report.tracking.store import QUIET

HOST = "127.0.0.1"
_START_SECONDS = 120

# The server starts processes of its own. This guard ends them all when our pipe to it closes,
# which happens even if we are killed.
_GUARD = """
import os, signal, subprocess, sys, threading
server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
def end_after(wait):
    wait()
    os.killpg(0, signal.SIGKILL) if hasattr(os, "killpg") else server.kill()
    os._exit(0)
threading.Thread(target=end_after, args=(server.wait,)).start()
end_after(sys.stdin.read)
"""


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({error}). Choose another with --port."
        ) from error


@contextmanager
def serving(uri: str, out: Path, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Yields the server's process once it answers."""
    command = [sys.executable, "-c", _GUARD, sys.executable, "-m", "mlflow", "server"]
    command += ["--backend-store-uri", uri, "--default-artifact-root", artifacts_uri(out)]
    command += ["--no-serve-artifacts", "--host", HOST, "--port", str(port), "--workers", "1"]
    # One worker and no job runner: by default the server takes over 3 GB.
    environment = QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | dict(os.environ)
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment,
            start_new_session=True,
        ) as server,
    ):  # fmt: skip
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(port):
            if server.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise InputError(f"MLflow's server did not start: {last}")
            time.sleep(0.2)
        yield server


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=5) as connection:
        connection.sendall(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n")
        return b" 200 " in connection.recv(64)
    return False
