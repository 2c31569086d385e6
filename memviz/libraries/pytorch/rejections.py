"""The error of a request that `throw_on_cudamalloc_oom` rejected before the driver was asked."""

import re
import sys
import traceback
from typing import NamedTuple

from memviz.capture._native import number_frames
from memviz.capture.installed import is_installed
from memviz.model.units import parse_size


class Rejection(NamedTuple):
    error_id: int
    segment_bytes: int
    stack: int


def last_rejection() -> Rejection | None:
    """Looks at the error being handled and the last uncaught one, and at their causes."""
    for error in (sys.exc_info()[1], getattr(sys, "last_value", None)):
        for _ in range(16):
            if error is None:
                break
            if type(error).__name__ == "OutOfMemoryError" and (
                found := re.search(r"rejected.*Requested size: ([\d.]+ \w+)", str(error))
            ):
                walked = traceback.walk_tb(error.__traceback__)
                frames = [(f.f_code.co_filename, n, f.f_code.co_qualname) for f, n in walked]
                stack = number_frames(frames[::-1], False, is_installed)
                return Rejection(id(error), parse_size(found[1].removesuffix(" bytes")), stack)
            error = error.__cause__ or error.__context__
    return None
