"""The errors that allocators raise."""


class OutOfMemoryError(MemoryError):
    """A request could not be met. The allocator is still usable."""


class InvalidFreeError(ValueError):
    """A block was freed twice, or to an allocator that did not make it. Nothing changed."""
