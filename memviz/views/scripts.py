"""The JavaScript and the styles, as single texts that need neither a bundler nor a network."""

import functools
import re
from pathlib import Path

from memviz.views.palette import as_css

_WEB = Path(__file__).with_name("web")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


@functools.cache
def script(entry: str) -> str:
    """Joins a module and all that it imports, so no two modules may share a top-level name."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        if name not in sources:
            source = (_WEB / name).read_text(encoding="utf-8")
            for imported in _IMPORT.findall(source):
                add(imported)
            sources[name] = re.sub(r"^export (?!default)", "", _IMPORT.sub("", source), flags=re.M)

    add(entry)
    return "\n".join(sources.values())


@functools.cache
def styles() -> str:
    return as_css() + (_WEB / "dashboard.css").read_text(encoding="utf-8")
