"""Watches that end badly, or in the middle of a job."""

import random
import signal

import numpy as np
import pytest

import memviz
from memviz.api.live_data import LiveData
from memviz.api.recording import Run
from memviz.capture import background
from memviz.model import faults
from tests.support.live import fails, scrape
from tests.support.runs import MEMVIZ, call, script


def raising(error):
    def method(*_):
        raise error

    return method


@pytest.mark.parametrize("step", [(Run, "summary"), (LiveData, "freeze")], ids=str)
@pytest.mark.parametrize("end", [memviz.Watch.stop, lambda _: memviz.watch("numpy")])
def test_ctrl_c_while_a_watch_ends_leaves_no_server_behind(step, end, monkeypatch):
    watch = memviz.watch("numpy")
    server = watch.serve_metrics(port=0)
    with monkeypatch.context() as patch:
        patch.setattr(*step, raising(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            end(watch)
    watch.stop()
    assert fails(OSError, scrape, server)


def test_a_fault_in_the_last_summary_does_not_reach_the_program(monkeypatch, caplog):
    monkeypatch.setattr(faults, "_reported", set())
    monkeypatch.setattr(Run, "summary", raising(ZeroDivisionError))
    memviz.watch("numpy").stop()
    assert "summing up" in caplog.text


def test_a_watch_keeps_its_events_when_the_next_has_another_bound():
    first, _kept = memviz.watch("numpy"), [np.empty(10) for _ in range(50)]
    memviz.watch("numpy", history_events=10)
    assert len(first.to_pandas()) == 50


def test_a_scripts_own_watch_takes_nothing_from_the_jobs_recording(tmp_path):
    job = """
        import memviz
        pool = memviz.BucketPool(memviz.HostDevice(2**20))
        try:
            with memviz.watch("numpy", history_events=0):
                pool.allocate(2**22)
        except MemoryError:
            for _ in range(100):
                pool.free(pool.allocate(77))
    """
    call([*MEMVIZ, "run", "-o", "run.memviz", script(tmp_path, job)], tmp_path)
    recording = memviz.open(tmp_path / "run.memviz")
    assert recording.summary().findings[0].site.endswith("job.py:5")
    assert len(recording.to_pandas()) == 202
    assert sum(recording.to_pandas().requested_bytes.dropna() == 77) == 200


@pytest.mark.timeout(60, method="thread")
def test_ctrl_c_while_a_thread_is_started_leaves_signals_unblocked(monkeypatch):
    monkeypatch.setattr(background._thread, "start_new_thread", raising(ValueError))

    def interrupt(*_):
        rang.append(True)
        raise KeyboardInterrupt

    chance, rang = random.Random(0), []
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for _ in range(3000):
            rang.clear()
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 1e-4))
                while not rang:  # a cancelled alarm can still come, by way of another thread
                    fails(ValueError, background.start_with_no_signals, int)
            except KeyboardInterrupt:
                pass
            assert not signal.pthread_sigmask(signal.SIG_SETMASK, ())
    finally:
        signal.signal(signal.SIGALRM, previous)
