"""The errors that memviz raises."""


class OutOfMemoryError(MemoryError):
    """A request could not be met. The allocator is still usable."""


class InvalidFreeError(ValueError):
    """A block was freed twice, or to an allocator that did not make it. Nothing changed."""


class FormatError(ValueError):
    """A file is empty, cut short, damaged, too large, or not of a kind that memviz reads."""


def is_out_of_memory(error: BaseException) -> bool:
    """With no pool in between, CuPy and Numba raise the driver's own error, whose code is 2."""
    is_the_drivers = "CUDA" in type(error).__name__.upper()
    code = getattr(error, "status", getattr(error, "code", None)) if is_the_drivers else None
    is_xlas = isinstance(error, RuntimeError) and str(error).startswith("RESOURCE_EXHAUSTED")
    is_named_so = type(error).__name__ == "OutOfMemoryError"
    return isinstance(error, MemoryError) or is_named_so or is_xlas or code == 2


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return ": ".join(filter(None, [error.filename and str(error.filename), error.strerror]))
    if isinstance(error, MemoryError):
        return "there is not enough memory to read it"
    return str(error)


def sentence(error: Exception) -> str:
    return f"{explain(error).rstrip('.')}."
