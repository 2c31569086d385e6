from types import ModuleType

from memviz.allocators._engine import Engine
from memviz.hooks._cupy_chain import Layer

class NumpyRoute:
    def __init__(self, allocator: Engine) -> None: ...

class CupyRoute(Layer):
    def __init__(self, allocator: Engine, cupy: ModuleType, out_of_memory: type) -> None: ...
