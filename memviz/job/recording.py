"""One process's recording under `memviz run -o`. If it fails, it says so once and stops."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from memviz.capture.origin import is_restart, this_process
from memviz.capture.window import Window
from memviz.formats.recording.capped import CappedFile
from memviz.formats.recording.claims import (
    claim,
    claim_beside,
    for_this_rank,
    join_the_run_of,
    remove_earlier_run,
)
from memviz.formats.recording.live import LiveRecording
from memviz.formats.recording.writer import opening
from memviz.job.messages import say
from memviz.model.errors import explain


class JobRecording:
    def __init__(
        self, output: str, cap_bytes: int, window: Window, notes: Callable[[], list[str]]
    ) -> None:
        self._window, self._notes = window, notes
        self._output = Path(output)
        self._wanted, self._cap_bytes = for_this_rank(Path(output)), cap_bytes
        self._live: LiveRecording | None = None
        self.path: Path | None = None
        self.begun = self.failed = False

    def begin_as_first(self, overwrite: bool) -> None:
        """Raises OSError for what the user should put right before the job starts."""
        if is_restart():
            join_the_run_of(self._wanted)
        elif overwrite:
            with suppress(OSError):
                remove_earlier_run(self._output)
        try:
            claimed = claim(self._wanted, overwrite=overwrite)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._fail(error)
        else:
            with self._guarded():
                self._begin(*claimed)

    def begin_as_worker(self) -> None:
        with self._guarded():
            self._begin(*claim_beside(self._wanted))

    def _begin(self, path: Path, descriptor: int) -> None:
        origin = opening(this_process())
        self._live = LiveRecording(
            CappedFile(path, descriptor, origin, self._cap_bytes), self._window, self._notes
        )
        self.path, self.begun = path, True
        self._live.file.begin()
        self._live.update(checkpoint=True)

    def update(self, *, checkpoint: bool = False) -> None:
        if self._live is not None:
            with self._guarded():
                self._live.update(checkpoint=checkpoint)

    def finish(self) -> None:
        if self._live is not None:
            with self._guarded():
                self._live.finish()
        self.close()

    def close(self, *, inherited: bool = False) -> None:
        live, self._live = self._live, None
        if live is not None:
            self.path = live.file.path
            live.file.close(inherited=inherited)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self.begun = self.failed = True
        self.close()
        cause = getattr(error, "strerror", None) or explain(error)
        path = self.path or self._wanted
        say(f"warning: the recording {path} stops here: {cause}. The job goes on.")
