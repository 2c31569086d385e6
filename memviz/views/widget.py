"""The ipywidgets widget that draws frames."""

from pathlib import Path

import anywidget
import traitlets

_WEB = Path(__file__).with_name("web")

# A widget is one module with no imports, so that it needs neither a bundler nor a network.
_SCRIPTS = ("drawing.js", "gpus.js", "timeline.js", "buckets.js", "heads.js", "dashboard.js")


class Dashboard(anywidget.AnyWidget):
    _esm = "\n".join((_WEB / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    _css = (_WEB / "dashboard.css").read_text(encoding="utf-8")

    frame = traitlets.Dict().tag(sync=True)

    def __repr__(self) -> str:
        return "memviz's live view, which needs a running kernel"
