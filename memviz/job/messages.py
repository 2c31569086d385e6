"""What the command line says on standard error."""

import codecs
import os
import sys
from contextlib import suppress

from memviz.model.tables import printable

# The name of an error handler, for streams whose encoding lacks the signs in our tables.
SPELL_OUT = "memviz.spell_out"
_SPELLINGS = {"≥": ">=", "≤": "<=", "–": "-", "…": "~", "µ": "u"}


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return _SPELLINGS.get(error.object[error.start], "?"), error.start + 1


codecs.register_error(SPELL_OUT, _spell_out)


def say(line: str, *more: str) -> None:
    """In one write, so that the lines of several ranks do not mix. It never raises, and leaves
    nothing in a buffer, where a failed write would change the script's exit code."""
    stream = sys.__stderr__
    with suppress(OSError, ValueError):
        if stream is not None:
            text = "\n".join([f"memviz: {printable(line)}", *more, ""])
            data = text.encode(stream.encoding, SPELL_OUT)
            while data:
                data = data[os.write(stream.fileno(), data) :]
