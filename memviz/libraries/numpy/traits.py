"""What findings, replays and messages know of NumPy."""

from memviz.libraries.numpy.arrays import READER
from memviz.model.traits import Library, Traits

LIBRARY = Library(
    "numpy",
    "numpy",
    {"numpy": Traits(can_be_replaced=True)},
    is_on_gpu=False,
    can_serve_others=False,
    array_reader=READER,
)
