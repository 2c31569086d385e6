"""A fault in memviz is logged once, and the user's program goes on."""

import logging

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
