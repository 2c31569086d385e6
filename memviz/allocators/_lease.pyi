from types import ModuleType

from memviz.allocators._engine import Engine
from memviz.allocators._shard import Block
from memviz.hooks._cupy_chain import Layer

class Lease:
    address: int
    nbytes: int
    def __init__(self, block: Block) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class NumpyRoute:
    def __init__(self, allocator: Engine) -> None: ...

class CupyRoute(Layer):
    def __init__(self, allocator: Engine, cupy: ModuleType, out_of_memory: type) -> None: ...
