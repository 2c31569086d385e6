"""A process that tidies up for a job which got SIGTERM while a C call held its GIL."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from memviz.capture._native import set_stand_in
from memviz.job.messages import say

# In the environment, since a gateway's URL may hold a password, and any user can read arguments.
_VARIABLE = "_MEMVIZ_LEFTOVERS"
_HOME = str(Path(__file__).parents[2])


class Leftovers(NamedTuple):
    files: tuple[str, ...] = ()
    gateway: str | None = None
    group: tuple[tuple[str, str], ...] = ()
    recording: str | None = None


def prepare(leftovers: Leftovers) -> None:
    """Sets what the stand-in would clean up. With no leftovers, none is ever started."""
    code = f"import sys; sys.path.append({_HOME!r}); from {__name__} import main; main()"
    variables = {name: v for name, v in os.environ.items() if "MEMVIZ_" not in name}
    variables[_VARIABLE] = json.dumps(leftovers)
    arguments = [sys.executable, "-P", "-c", code] if any(leftovers) else []
    strings = [f"{name}={value}" for name, value in variables.items()]
    set_stand_in([*map(os.fsencode, arguments)], [*map(os.fsencode, strings)])


def main() -> None:
    leftovers: Any = Leftovers(*json.loads(os.environ[_VARIABLE]))
    for file in leftovers.files:
        with suppress(OSError):
            os.unlink(file)
    if leftovers.gateway is not None:
        from memviz.metrics.outlets import Gateway

        gateway = Gateway(leftovers.gateway, seconds=1)
        gateway.labels = leftovers.group
        with suppress(OSError):
            gateway.remove()
    if leftovers.recording is not None:
        from memviz.api.recording import open as open_recording
        from memviz.job.reports import SITES_PRINTED

        with suppress(OSError, ValueError):
            summary = open_recording(leftovers.recording).summary()._brief(SITES_PRINTED)
            say(f"summary of process {os.getppid()}, which was ended in a long C call", summary)
