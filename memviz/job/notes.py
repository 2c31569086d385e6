"""What a job's figures leave out, for its summary and its recording to say."""

import sys

from memviz.analysis.gates import OWN_WATCH
from memviz.model.readings import Reading
from memviz.model.units import format_bytes

MAX_PEAKS_TOLD = 4


class JobNotes:
    def __init__(self) -> None:
        self.forked = False
        self._earlier_peaks: dict[str, int] | None = None

    def window_ended(self, reading: Reading) -> None:
        """The script has started a watch, and the figures of `reading` are gone."""
        peaks = self._earlier_peaks = self._earlier_peaks or {}
        for pool in reading.pools:
            place = f"{pool.name} on {pool.device}"
            peaks[place] = max(peaks.get(place, 0), pool.counters.peak_in_use_bytes)

    def all(self) -> list[str]:
        notes = []
        if self._earlier_peaks is not None:
            highest = sorted(self._earlier_peaks.items(), key=lambda item: -item[1])
            told = [
                f"{format_bytes(peak)} for {at}" for at, peak in highest[:MAX_PEAKS_TOLD] if peak
            ]
            notes.append(
                f"{OWN_WATCH}, so the peaks and counts are from when it last did."
                + f" Before that, in use peaked at {', '.join(told)}." * bool(told)
            )
        ways = ("multiprocessing.popen_forkserver", "multiprocessing.popen_spawn_posix")
        if self.forked or any(way in sys.modules for way in ways):
            notes.append(
                "The script's worker processes are not in these figures. A forked one has figures "
                "of its own only if it uses a GPU."
            )
        return notes
