"""The `memviz fit` line for the command of a job that failed."""

import re
import shlex
from typing import NamedTuple

from memviz.analysis.case import Case
from memviz.model.evidence import FailureContext
from memviz.model.sites import is_cell

_BATCH = re.compile(r"(?!.*(eval|val|test))(-b|(--|.*[._-])?(bs|mbs|bsz|batch([_-]?size)?))", re.I)


class Command(NamedTuple):
    words: tuple[str, ...]
    """With `{n}` in place of the batch size, if they give one."""
    batch: int | None
    is_in_a_notebook: bool

    @classmethod
    def of(cls, case: Case, context: FailureContext) -> "Command":
        """Takes the last of the options that look like a batch size, as argparse would."""
        words, frames = list(context.command), case.stack_of(context.stack).frames
        for place in range(len(words) - 1, 0, -1):
            name, equals, value = words[place].rpartition("=")
            if re.fullmatch(r"[1-9][0-9]{0,8}", value) and _BATCH.fullmatch(
                name or words[place - 1]
            ):
                words[place] = f"{name}{equals}{{n}}"
                return cls(tuple(words), int(value), False)
        if (
            not words
            and frames
            and frames[-1][0].endswith(".py")
            and "-packages" not in frames[-1][0]
        ):
            words = [frames[-1][0]] * (not frames[-1][0].endswith(("runpy.py", "threading.py")))
        return cls(tuple(words), None, any(map(is_cell, frames)))

    def advice(self) -> str:
        """It follows a fix that says to use a smaller batch."""
        if self.is_in_a_notebook:
            return ". If step(n) takes one batch of n, this finds the largest:\nmemviz.fit(step)"
        words, how = self.words or ("train.py",), "This finds the largest batch that fits"
        if self.batch is None:
            words = (*words, "--batch-size", "{n}")
            how = (
                "To find the largest batch, run your command under memviz fit with {n} as its "
                "batch size. If the option for that is --batch-size, it is"
            )
        return f". {how}:\nmemviz fit {' '.join(map(_quoted, words))}"


def _quoted(word: str) -> str:
    plain = word.replace("{n}", "n")
    return word if shlex.quote(plain) == plain else shlex.quote(word)
