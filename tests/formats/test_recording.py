"""memviz's own format. The truth is what the live recorder read."""

import dataclasses
import itertools
import os
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memviz
from memviz.capture.origin import this_process
from memviz.capture.recorder import RECORDER
from memviz.formats.recording import capped, chunks, live
from memviz.formats.recording.capped import CappedFile
from memviz.formats.recording.claims import create
from memviz.formats.recording.live import LiveRecording
from memviz.formats.recording.writer import opening
from memviz.ledger.playback import Playback
from memviz.model.readings import PEAKS
from tests.support.live import frame_of
from tests.support.runs import DATA, PARTS, Workload, state
from tests.support.tools import KiB, MiB, figures, in_smaller_batches, in_threads

STEPS = st.lists(st.tuples(st.sampled_from(Workload.ACTIONS), st.integers(0, 999)), max_size=40)


def recording_to(path, watch, cap_bytes=2**30):
    file = CappedFile(path, create(path), opening(this_process()), cap_bytes)
    file.begin()
    recording = LiveRecording(file, watch.data.window, list)
    recording.update(checkpoint=True)
    return recording


def cut_short(pools):
    return tuple(dataclasses.replace(pool, lower_bounds=PEAKS) for pool in pools)


def figures_in(run):
    """All that a run's ledgers hold, with each stack as its site."""
    reading = run.data.read(*PARTS)
    stacks = {row.stack for pool in reading.pools for row in pool.stacks}
    return dataclasses.replace(state(reading), remarks=None), {
        s: run.data.stack(s).site for s in stacks
    }


@given(before=STEPS, during=STEPS)
def test_save_then_open_gives_all_that_the_watch_had(before, during):
    work = Workload(memviz.watch("numpy"))
    for step in before:
        work.step(*step)
    watch = work.watch = memviz.watch("numpy")
    arrays = [np.ones(100)]
    for step in during:
        work.step(*step)
    with tempfile.TemporaryDirectory() as folder:
        path, expected = Path(folder, "run.memviz"), figures_in(watch)
        watch.save(path)
        assert figures_in(memviz.open(path)) == expected
        watch.stop()
        arrays.clear()
        work.steps(random.Random(0), 20)
        watch.save(path, overwrite=True)
        assert memviz.open(path).summary() == watch.summary()
        assert figures_in(memviz.open(path)) == expected


@pytest.mark.parametrize(
    "name",
    [
        "pytorch/streams.pickle.gz",
        "pytorch/varlen_wrapped.pickle.gz",
        "pytorch/oomfrag_expandable.pickle.gz",
        "pytorch/short_nohistory.pickle.gz",
        "rmm/sort.dev0.csv",
    ],
)
def test_other_tools_files_can_be_saved_as_recordings(tmp_path, name):
    original = memviz.open(DATA / name)
    original.save(tmp_path / "copy")
    copy = memviz.open(tmp_path / "copy")
    assert copy.summary() == original.summary()
    assert copy.data.read(*PARTS) == original.data.read(*PARTS)
    assert copy.to_pandas().equals(original.to_pandas())


@settings(max_examples=25)
@given(rounds=st.lists(STEPS, max_size=5), history_events=st.sampled_from([10**6, 16]))
def test_a_recording_in_progress_has_what_the_ledgers_had_at_its_last_update(
    rounds, history_events
):
    watch = memviz.watch("numpy", history_events=history_events)
    work = Workload(watch)
    with tempfile.TemporaryDirectory() as folder:
        recording = recording_to(path := Path(folder, "run.memviz"), watch)
        for steps in rounds:
            for step in steps:
                work.step(*step)
            recording.update()
            assert figures_in(memviz.open(path)) == figures_in(watch)
        assert memviz.open(path).summary().cut_short
        recording.finish()
        recording.file.close()
        assert not memviz.open(path).summary().cut_short


def test_cupys_samples_gaps_and_flushes_replay_exactly(cp, tmp_path):
    earlier = [cp.empty(MiB, "uint8") for _ in range(3)]
    watch, pool = memviz.watch("cupy"), cp.get_default_memory_pool()
    cp.empty(100)
    recording = recording_to(tmp_path / "run", watch)
    for step in (
        earlier.pop,
        lambda: earlier.append(cp.empty(5000)),
        pool.free_all_blocks,
        lambda: earlier.append(pool.malloc(3 * MiB)),
        earlier.clear,
        pool.free_all_blocks,
    ):
        step()
        expected = figures_in(watch)
        recording.update()
        opened = memviz.open(tmp_path / "run")
        assert figures_in(opened) == expected
        last = opened.to_pandas().query("pool == 'cupy'").iloc[-1]
        assert (last.pool_in_use_bytes, last.pool_reserved_bytes) == (
            pool.used_bytes(),
            pool.total_bytes(),
        )
    recording.file.close()


@pytest.mark.parametrize(
    "name", ["churn_maxsplit", "churn_capped_expandable", "compiled_expandable"]
)
def test_pending_blocks_and_expandable_segments_replay_from_any_checkpoint(name):
    whole = memviz.open(DATA / "pytorch" / f"{name}.pickle.gz").data.freeze()
    playback = Playback(whole.names, whole.start_ns)
    playback.add_pool(whole.places[0].facts, 1)
    playback.begin_events(0)
    for piece in in_smaller_batches(whole.pieces, 37):
        playback.replay(piece)
        playback = Playback.restore(playback.last_checkpoint(), whole.names)
    assert playback.read(*PARTS) == whole.read(*PARTS)


def test_checkpoints_taken_while_other_threads_work_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "CHECKPOINT_EVENTS", 50)
    watch = memviz.watch("numpy")
    works, busy = [Workload(watch) for _ in range(3)], [1, 2, 3]
    recording = recording_to(tmp_path / "run", watch)

    def work(index):
        if index:
            works[index - 1].steps(random.Random(index), 700)
            busy.remove(index)
        while busy and not index:
            recording.update()

    in_threads(work, 4)
    recording.update()
    recording.file.close()
    opened, expected = memviz.open(tmp_path / "run").summary(), watch.summary()
    assert (opened.pools, opened.sites) == (cut_short(expected.pools), expected.sites)
    assert opened.buffer_count == expected.buffer_count


@pytest.fixture
def small_recording(tmp_path, host, no_gpu):
    """Its bytes, and the truth at each size that it had."""
    watch, pool = memviz.watch("numpy"), memviz.ArenaPool(host, init_bytes=4096)
    path, blocks = tmp_path / "run.memviz", []
    recording = recording_to(path, watch)
    truth = {path.stat().st_size: figures_in(watch)}
    for round in range(4):
        blocks += [pool.allocate(1000 * round + 1) for _ in range(3)]
        pool.free(blocks.pop(round))
        recording.update()
        truth[path.stat().st_size] = figures_in(watch)
    recording.finish()
    recording.file.close()
    return path.read_bytes(), truth


@pytest.mark.parametrize("harm", ["cut", "changed"])
def test_harm_at_any_byte_leaves_what_came_before_it(small_recording, tmp_path, harm):
    data, truth = small_recording
    chance, path = random.Random(0), tmp_path / "harmed"
    for index in range(len(data)):
        changed = bytes([data[index] ^ chance.randrange(1, 256)]) + data[index + 1 :]
        path.write_bytes(data[:index] + changed * (harm == "changed"))
        if index < min(truth):
            with pytest.raises(memviz.FormatError, match=r"empty|cut short|damaged|not a memviz"):
                memviz.open(path)
        else:
            opened = memviz.open(path)
            assert figures_in(opened) == truth[max(size for size in truth if size <= index)]
            assert opened.summary().cut_short
            assert ("damaged" in opened.summary().notes[0]) == (harm == "changed")


def test_a_saved_file_that_is_cut_short_keeps_its_figures_and_its_warning(tmp_path):
    original = memviz.open(DATA / "pytorch" / "leak.pickle.gz")
    original.save(path := tmp_path / "run")
    os.truncate(path, path.stat().st_size - 1000)
    memviz.open(path).save(path, overwrite=True)
    summary = memviz.open(path).summary()
    assert (summary.pools, summary.cut_short) == (cut_short(original.summary().pools), True)
    assert "cut short" in str(summary)


def test_chunks_with_good_checksums_and_bad_contents_are_refused_or_harmless(tmp_path):
    watch = memviz.watch("numpy")
    work, chance = Workload(watch), random.Random(1)
    work.steps(chance, 60)
    recording = recording_to(path := tmp_path / "run", watch)
    for action in set(Workload.ACTIONS) - {"pool"}:
        work.step(action, 1)
    recording.update()
    recording.file.close()
    watch.stop()
    with open(path, "rb") as file:
        chunks.read_header(file)
        parts = []
        while file.peek():
            parts.append(chunks.read_chunk(file, 2**30))
    refused = 0
    for _ in range(400):
        contents = [bytearray(part.unpack()) for part in parts]
        target = chance.choice([content for content in contents if content])
        for _ in range(chance.choice([1, 5])):
            index = chance.randrange(len(target))
            target[index] = chance.choice(
                b"0123456789" if chr(target[index]).isdigit() else b"\0\1\7\xff"
            )
        pairs = zip(parts, contents, strict=True)
        path.write_bytes(
            chunks.header() + b"".join(chunks.chunk(*p[:3], bytes(c)) for p, c in pairs)
        )
        try:
            opened = memviz.open(path)
            str(opened.summary())
            frame_of(opened)
        except memviz.FormatError:
            refused += 1
    assert 50 < refused < 400


def test_a_file_from_a_newer_memviz_says_so(tmp_path):
    (tmp_path / "run").write_bytes(chunks.header(chunks.VERSION + 1) + b"anything")
    with pytest.raises(memviz.FormatError, match=r"from a newer memviz.*Upgrade"):
        memviz.open(tmp_path / "run")


@pytest.mark.parametrize("step_bytes", [32 * MiB, 3 * KiB])
def test_at_the_cap_the_oldest_events_go_and_no_figure_does(
    tmp_path, host, monkeypatch, step_bytes
):
    monkeypatch.setattr(capped, "STEP_BYTES", step_bytes)
    watch, pool = memviz.watch("numpy"), memviz.BucketPool(host, name="pool")
    pool.free(pool.allocate(100 * MiB))  # the peak, whose event will be dropped
    recording = recording_to(path := tmp_path / "run", watch, 256 * KiB)
    path.chmod(0o600)
    chance, sizes = random.Random(0), []
    for round in range(150):
        for _ in range(chance.choice([50, 50, 50, 1500])):
            pool.free(pool.allocate(chance.randrange(1, 30)))
        watch.mark(f"round {round}")
        recording.update()
        sizes.append(path.stat().st_size)
        if round % 10 == 9:
            assert figures_in(memviz.open(path)) == figures_in(watch)
    recording.update(checkpoint=True)
    recording.finish()
    recording.file.close()
    watch.stop()
    assert max(sizes) <= 256 * KiB
    assert sum(later < earlier for earlier, later in itertools.pairwise(sizes)) > 3
    assert os.listdir(tmp_path) == ["run"]
    opened = memviz.open(path)
    assert figures(opened, "pool").peak_in_use_bytes == 100 * MiB + 32
    (timeline,) = (p.timeline for p in opened.data.read("timeline").pools if p.name == "pool")
    assert max(timeline.high(0)) == 100 * MiB + 32
    with pytest.warns(UserWarning, match=r"Only [\d,]+ of the run's"):
        events, all_events = opened.to_pandas(), watch.to_pandas()
    assert path.stat().st_mode & 0o777 == 0o600
    assert 1000 < len(events) < len(all_events) / 3
    assert events.equals(all_events.tail(len(events)).reset_index(drop=True))


def test_a_file_that_takes_the_recordings_name_is_left_alone(tmp_path):
    recording = recording_to(path := tmp_path / "run.memviz", memviz.watch("numpy"))
    path.unlink()
    path.write_text("mine")
    recording.finish()
    recording.file.close()
    assert path.read_text() == "mine"
    assert not memviz.open(tmp_path / f"run.pid{os.getpid()}.memviz").summary().cut_short


def test_a_recording_that_is_removed_comes_back_once_its_folder_is_there(tmp_path):
    (folder := tmp_path / "out").mkdir()
    watch = memviz.watch("numpy")
    recording = recording_to(folder / "run", watch)
    shutil.rmtree(folder)
    Workload(watch).steps(random.Random(0), 30)
    recording.update()
    folder.mkdir()
    recording.update()
    assert figures_in(memviz.open(folder / "run")) == figures_in(watch)
    shutil.rmtree(folder)
    with pytest.raises(OSError, match="folder was removed"):
        recording.finish()
    recording.file.close()


def test_a_counter_that_a_file_lacks_is_zero():
    playback = memviz.open(DATA / "rmm" / "sort.dev0.csv").data.freeze()
    checkpoint = playback.last_checkpoint()
    del checkpoint["pools"][0]["counters"]["frees"]
    (pool,) = Playback.restore(checkpoint, playback.names).read().pools
    assert (pool.counters.frees, pool.counters.allocations) == (0, 321)


def test_save_replaces_nothing_unasked_and_leaves_nothing_half_written(tmp_path, monkeypatch):
    watch, path = memviz.watch("numpy"), tmp_path / "run"
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        watch.save(path)
    with pytest.raises(IsADirectoryError):
        watch.save(tmp_path, overwrite=True)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        watch.save(tmp_path / "missing" / "run")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*run"):
        watch.save(path, overwrite=True)
    assert (os.listdir(tmp_path), path.read_text()) == (["run"], "mine")


def test_saving_and_opening_make_no_events(tmp_path):
    watch, cursor = memviz.watch("numpy"), RECORDER.history.cursor
    watch.save(tmp_path / "run")
    for path in (tmp_path / "run", DATA / "pytorch/oomfrag.pickle.gz", DATA / "rmm/sort.dev0.csv"):
        memviz.open(path).summary()
    assert RECORDER.history.cursor == cursor
