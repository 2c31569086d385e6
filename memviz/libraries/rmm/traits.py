"""What findings, replays and messages know of RMM."""

from memviz.model.traits import Library, Traits

_RESOURCE = Traits(
    tells_limit="never",
    release_call="rmm.reinitialize()",
    how_to_get_events="A watch gets only totals from RMM. Have RMM write a log, and replay that.",
)

LIBRARY = Library("rmm", "rmm", {"rmm": _RESOURCE})
