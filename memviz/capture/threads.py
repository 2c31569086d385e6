"""What the process's other threads are running."""

import sys
import traceback
from types import FrameType


def other_threads_frames() -> list[FrameType]:
    """Each thread's, innermost first. The caller's own are left out, since a frame that refers to
    itself would keep its callers' variables alive after they return."""
    innermost = list(sys._current_frames().values())
    innermost.remove(sys._getframe())
    return [frame for start in innermost for frame, _ in traceback.walk_stack(start)]
