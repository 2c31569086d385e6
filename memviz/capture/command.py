"""The command that this process was started with, for advice that runs it again."""

import os
import re
import sys

from memviz.model.sites import ipython_shell

HIDDEN = "HIDDEN"
MOST_WORDS, MOST_LETTERS = 200, 500

_SECRET_NAME = re.compile(
    r"(token|key|secret|pass(word|wd|phrase)?|pwd|auth\w*|credentials?|dsn|webhook\w*|cookie)$",
    re.I,
)
_SECRET_VALUE = re.compile(
    r"://[^/]*@|://.*[?#]|://hooks\.|\b(hf_|sk-|gh[pousr]_|xox\w-|AKIA|eyJ)[\w-]{8}|[A-Za-z0-9+]{32}"
    r"""|(token|key|secret|password)["']?\s*[:=]""",
    re.I,
)


def this_command() -> list[str]:
    """What would follow `python`. Nothing if that is not a script or a module, as in a notebook."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if ipython_shell() is not None or not (spec or (sys.argv and os.path.isfile(sys.argv[0]))):
        return []
    words = ["-m", spec.name.removesuffix(".__main__")] if spec else sys.argv[:1]
    if "TORCHELASTIC_RUN_ID" in os.environ:
        count = os.environ.get("LOCAL_WORLD_SIZE", "1")
        words = ["-m", "torch.distributed.run", f"--nproc-per-node={count}", *words]
    words += without_secrets(list(map(str, sys.argv[1:])))
    return words if len(words) <= MOST_WORDS else []


def without_secrets(words: list[str]) -> list[str]:
    """Recordings and logs get shared.

    >>> without_secrets(["--hf-token", "abc", "db.password=x", "--max-tokens", "5", "s3://a:b@c"])
    ['--hf-token', 'HIDDEN', 'db.password=HIDDEN', '--max-tokens', '5', 'HIDDEN']
    """
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        if not (equals and re.fullmatch(r"[\w.+-]+", name)):
            name, equals, value = "", "", word
        is_its_value = before.startswith("-") and not word.startswith("--")
        if is_its_value and _SECRET_NAME.search(before):
            word = HIDDEN
        elif _SECRET_NAME.search(name) or len(value) > MOST_LETTERS or _SECRET_VALUE.search(value):
            word = f"{name}{equals}{HIDDEN}"
        shown.append(word)
    return shown
