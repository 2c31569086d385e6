"""A fault in memviz is logged once, and the user's program goes on."""

import logging
import signal
import traceback

_reported: set[str] = set()


def fault_count() -> int:
    return len(_reported)


def report_fault(doing: str, error: BaseException) -> None:
    # Logged and not warned: under `-W error`, a warning would be raised into the allocation.
    if doing not in _reported:
        _reported.add(doing)
        logging.getLogger("memviz").error(
            "memviz failed while %s. Your program goes on, but memviz's figures may be "
            "incomplete. This is reported once.",
            doing,
            exc_info=error,
        )


def raise_if_from_a_signal(error: Exception) -> None:
    """The program's own handler, such as a timeout's, raises in whatever code is running."""
    raised_in = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    for handler in filter(callable, map(signal.getsignal, signal.valid_signals())):
        function = getattr(handler, "func", handler)  # of a partial
        if any(
            getattr(f, "__code__", None) in raised_in for f in (function, type(function).__call__)
        ):
            raise error
