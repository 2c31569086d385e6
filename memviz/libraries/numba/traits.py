"""What findings, replays and messages know of Numba."""

from memviz.model.traits import Library, Traits

LIBRARY = Library(
    "numba",
    "numba",
    {"numba": Traits(release_call="its deallocations.clear()")},
    can_serve_others=False,
)
