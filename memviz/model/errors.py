"""The errors that memviz raises."""


class OutOfMemoryError(MemoryError):
    """A request could not be met. The allocator is still usable."""


class InvalidFreeError(ValueError):
    """A block was freed twice, or to an allocator that did not make it. Nothing changed."""


class FormatError(ValueError):
    """A file is empty, cut short, damaged, too large, or not of a kind that memviz reads."""
