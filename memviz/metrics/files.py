"""The files that a process leaves for Prometheus and node_exporter, and their removal."""

import json
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from memviz.capture import origin
from memviz.capture.processes import is_running
from memviz.formats.files import written_whole
from memviz.metrics.feed import identity
from memviz.metrics.server import MetricsServer, join_address

_WORKERS_MARK = "__meta_memviz_worker"


class TargetFile:
    """For `file_sd`. It is named after the port, so the next job there replaces one that a killed
    job has left."""

    def __init__(self, folder: str, server: MetricsServer) -> None:
        host = server.host
        if host in ("0.0.0.0", "::"):
            host = os.environ.get("POD_IP") or platform.node()
        self._address = join_address(host, server.port)
        self.path = Path(folder, f"{file_stem(server.port)}.json")

    def write(self) -> None:
        labels = {name: v for name, v in identity(among_others=True) if not name.startswith("pid")}
        target = {"targets": [self._address], "labels": labels | workers_mark()}
        write_for_all(self.path, json.dumps([target]))

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()


def file_stem(*numbers: int) -> str:
    name = "-".join(map(str, ["memviz", platform.node(), *numbers]))
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)


def write_for_all(path: Path, text: str) -> None:
    """Prometheus and node_exporter run as other users, whom a job's umask may shut out."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path, overwrite=True) as file:
        file.write(text.encode())
        with suppress(OSError):
            os.chmod(file.name, 0o644)


def workers_mark() -> dict[str, str]:
    """multiprocessing ends its workers by a signal, which leaves them no time to tidy up."""
    process = f"{origin.pid_namespace()}/{os.getpid()}"
    return {_WORKERS_MARK: process} if origin.is_of_multiprocessing() else {}


def remove_dead_workers_files(folder: str) -> None:
    mark = re.compile(rf"{_WORKERS_MARK}\W+{origin.pid_namespace()}/(\d{{1,9}})\b")
    with suppress(OSError):
        for path in Path(folder).glob(f"{file_stem()}-[0-9]*"):
            with suppress(OSError, ValueError):
                if (found := mark.search(path.read_text())) and not is_running(int(found[1])):
                    path.unlink()
