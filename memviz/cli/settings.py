"""What `memviz run` tells the processes of a job."""

from dataclasses import dataclass
from typing import Literal

# The variable that holds the pid of the script's own process. Any other process is a worker.
FIRST = "_MEMVIZ_RUN_PID"
UNCLAIMED = "next"


@dataclass(frozen=True)
class Settings:
    libraries: list[str]
    detail: Literal["full", "counters"] | None
    output: str | None
    overwrite: bool
    max_size_bytes: int
    metrics_port: int | None
    metrics_host: str
