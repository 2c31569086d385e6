"""The file by which Prometheus's `file_sd` finds a port."""

import json
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from memviz.formats.files import written_whole
from memviz.metrics.feed import identity
from memviz.metrics.server import MetricsServer, join_address


class TargetFile:
    """Named after the port, so that the next job there replaces what a killed one has left."""

    def __init__(self, folder: str, server: MetricsServer) -> None:
        host = server.host
        if host in ("0.0.0.0", "::"):
            host = os.environ.get("POD_IP") or platform.node()
        self._address = join_address(host, server.port)
        self.path = Path(folder, f"{file_stem(platform.node(), server.port)}.json")

    def write(self) -> None:
        labels = {name: value for name, value in identity(among_others=True) if name != "pid"}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(self.path, overwrite=True) as file:
            file.write(json.dumps([{"targets": [self._address], "labels": labels}]).encode())
            readable_by_all(file.name)

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()


def file_stem(*parts: object) -> str:
    return re.sub(r"[^\w.-]", "_", "-".join(map(str, ["memviz", *parts])), flags=re.ASCII)


def readable_by_all(path: str) -> None:
    """Prometheus and node_exporter run as other users, whom a job's umask may shut out."""
    with suppress(OSError):
        os.chmod(path, 0o644)
