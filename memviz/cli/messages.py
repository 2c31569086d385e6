"""What the command line says on standard error."""

import sys
from contextlib import suppress

from memviz.core.tables import printable


def say(line: str, *more: str) -> None:
    """In one write, so that the lines of several ranks do not mix. It never raises."""
    stream = sys.__stderr__
    with suppress(OSError, RuntimeError, ValueError):
        if stream is not None:
            stream.write("\n".join([f"memviz: {printable(line)}", *more, ""]))
            stream.flush()


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return ": ".join(filter(None, [error.filename and str(error.filename), error.strerror]))
    return str(error) or type(error).__name__
