from memviz.core.sites import Frame

EARLIER_STACK: int

class StackNumbers:
    def all(self) -> list[tuple[Frame, ...]]: ...
