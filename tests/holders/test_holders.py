"""`watch.holders()`, each in a process of its own so that no other test's arrays are about."""

import sys

import numpy as np
import pytest

import memviz
from tests.support.tools import needs, run_job


def test_it_names_variables_items_attributes_views_and_cycles():
    run_job("""
        import collections, gc, numpy as np
        gc.disable()
        class Model:
            @property
            def trap(self):
                raise SystemExit("a property was run")
            __getattr__ = __repr__ = __iter__ = trap.fget
        class Slots:
            __slots__ = ("table", "unset")
        def array(mebibytes):
            return np.empty((mebibytes, MiB // 4), "float32")
        def closure(captured):
            return lambda: captured
        watch = memviz.watch("numpy")
        results, model, slots = [0, 1, 2, array(20)], Model(), Slots()
        model.cache, slots.table, alias = {"key": array(19)}, array(18), results[3]
        row, queue, callback = array(17)[0], collections.deque([array(16)]), closure(array(15))
        lost = Model()
        lost.me, lost.data = lost, array(14)
        del lost
        holders = watch.holders(7)
        assert [(h.name, h.size_bytes // MiB) for h in holders] == [
            ("alias", 20),
            ("model.cache['key']", 19),
            ("slots.table", 18),
            ("row", 17),
            ("queue[0]", 16),
            ("callback (which captured captured)", 15),
            ("an uncollected cycle, <Model>.data", 14),
        ], holders
        assert (holders[0].also, holders[0].fix) == (("results[3]",), "del alias; del results[3]")
        assert (holders[1].shape, holders[1].dtype) == ((19, MiB // 4), "float32")
        assert [h.is_view for h in holders] == [n == 3 for n in range(7)]
        assert ".copy()" in holders[3].fix and holders[6].fix == "gc.collect()"
        assert not gc.isenabled() and not gc.garbage
        del results, model, slots, alias, row, queue, callback
        gc.collect()
        assert pool_of(watch, "numpy", "host").in_use_bytes < MiB
    """)


def test_a_local_variable_is_not_kept_alive_by_having_been_looked_at():
    run_job("""
        import numpy as np, weakref
        def main():
            local = np.empty(MiB)
            alive = weakref.ref(local)
            assert memviz.watch("numpy").holders()[0].name == "main(): local"
            del local
            assert alive() is None
        main()
    """)


def test_it_stops_when_its_time_is_up_and_says_so():
    run_job("""
        import itertools, numpy as np
        near, far = np.empty(MiB), [[[np.empty(2 * MiB)]]]
        ticks = itertools.count()
        watch, time.monotonic = memviz.watch("numpy"), lambda: next(ticks)
        holders = watch.holders(seconds=2)
        assert [h.name for h in holders] == ["near"] and "time ran out" in repr(holders)
    """)


NOTEBOOK = """
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    shell = InteractiveShell.instance()
    def run(code):
        return shell.run_cell(code, store_history=True)
"""


def test_in_a_notebook_outputs_and_the_last_traceback_are_named_and_the_fixes_work(tmp_path):
    needs("IPython")
    run_job(
        NOTEBOOK
        + """
    run("import gc, memviz, numpy as np; watch = memviz.watch('numpy')")
    run("np.zeros(2**21)")
    run("def step():\\n    batch = np.zeros(2**20)\\n    raise ValueError\\nstep()")
    watch = shell.user_ns["watch"]
    output, trace = watch.holders(2)
    assert {output.name, *output.also} >= {"Out[2]"} and output.kind == "output", output
    assert (trace.name, trace.kind) == ("the last traceback, step(): batch", "traceback")
    assert output.fix == "%xdel _2" and "1/0" in trace.fix
    for cell in (output.fix, "1/0", "gc.collect();"):
        run(cell)
    assert pool_of(watch, "numpy", "host").in_use_bytes < MiB, watch.holders()
    """,
        IPYTHONDIR=str(tmp_path),
    )


def test_in_a_notebook_the_call_tree_is_of_cells_also_once_saved(tmp_path):
    needs("IPython")
    run_job(
        NOTEBOOK
        + """
    run("import memviz, numpy as np; watch = memviz.watch('numpy')")
    run("def load():\\n    return np.zeros(2**21)")
    run("kept = load()")
    watch = shell.user_ns["watch"]
    watch.save(sys.argv[1])
    for source in (watch, memviz.open(sys.argv[1])):
        (cell,) = source.breakdown().tree
        assert (cell.name, cell.calls[0].name) == ("Cell [3], line 1", "Cell [2], line 2 in load")
    """,
        tmp_path / "run.memviz",
        IPYTHONDIR=str(tmp_path),
    )


def test_in_a_notebook_the_answer_prints_below_the_traceback(tmp_path):
    needs("IPython")
    printed = run_job(
        NOTEBOOK
        + """
    run("import memviz; watch = memviz.watch('numpy'); watch = memviz.watch('numpy')")
    run("pool = memviz.BucketPool(memviz.HostDevice(2**24)); kept = pool.allocate(10**7)")
    run("1/0")
    run("pool.allocate(10**7)")
    run("for _ in range(200): pool.free(pool.allocate(10))")
    assert shell.user_ns["watch"].summary().findings[0].kind == "out_of_memory"
    run("watch.stop()")
    run("pool.allocate(10**7)")
    run("with memviz.watch('numpy'): __import__('numpy').zeros(2**55)")
    """,
        IPYTHONDIR=str(tmp_path),
    ).stdout
    before, after, within = printed.split("why it ran out of memory")
    assert "OutOfMemoryError" in before
    assert "Cell [4], line 1" in after
    assert "Cell [2], line 1: 9.5 MiB" in after
    assert "more than the device has" in within


def test_a_models_tensors_go_by_their_own_names():
    needs("torch")
    run_job("""
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.Linear(1024, 2))
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        model(torch.ones(1024)).sum().backward()
        optimizer.step()
        first = torch.empty(8 * MiB, dtype=torch.bfloat16)[:10]
        nothing = torch.empty(2**40, device="meta"), torch.ones(3).to_sparse()
        holders = memviz.watch().holders(4)
        assert (holders[0].name, holders[0].dtype) == ("first", "bfloat16") and holders[0].is_view
        assert {holder.name for holder in holders[1:]} == {
            "model[0].weight",
            "model[0].weight.grad",
            "optimizer.state[<Parameter>]['momentum_buffer']",
        }, holders
    """)


@pytest.mark.gpu
def test_gpu_arrays_and_the_graph_that_a_loss_keeps():
    run_job("""
        watch = memviz.watch()
        import cupy, torch
        results = {"row": cupy.zeros((64, MiB), "uint8")[0]}
        weights = torch.ones(8 * MiB, device="cuda", requires_grad=True)
        total = sum(weights.exp().sum() for _ in range(8))
        holders = watch.holders()
        assert [(h.name, h.library, h.device) for h in holders[:2]] == [
            ("results['row']", "cupy", "cuda:0"), ("weights", "pytorch", "cuda:0")
        ]
        assert holders[0].is_view and "These keep a graph alive: total" in repr(holders)
    """)


def test_arrays_inside_other_things_are_found_and_following_the_advice_frees_them():
    run_job("""
        import dataclasses, functools, numpy as np
        watch = memviz.watch("numpy")
        def array(mebibytes):
            return np.empty(mebibytes * MiB, "uint8")
        @dataclasses.dataclass(frozen=True)
        class Frozen:
            table: object
        @functools.lru_cache
        def load(size):
            return array(size)
        def scaled(*, by=array(15)):
            pass
        load(20)
        objects, masked = np.empty(2, object), np.ma.array(np.empty(0))
        objects[1], masked.extra = array(19), array(18)
        parts, pair, frozen = np.split(array(17), 16), (0, array(16)), Frozen(array(14))
        head, long = np.frombuffer(array(13).data, "uint8", 10), {"k" * 50: array(12)}
        records = [[n] for n in range(300_000)]
        holders = watch.holders(9)
        assert [holder.size_bytes // MiB for holder in holders] == [*range(20, 11, -1)], holders
        for holder in holders:
            exec("head = head.copy()" if holder.is_view else holder.fix)
        assert pool_of(watch, "numpy", "host").in_use_bytes < MiB, holders
    """)


def test_a_program_beside_the_interpreter_is_not_taken_for_a_library():
    """As /usr/src/app is, with Debian's Python."""
    names = {"np": np, "watch": memviz.watch("numpy")}
    code = "def main():\n    big = np.zeros(2**26)\n    return watch.holders(1)[0].name"
    exec(compile(code, f"{sys.base_prefix}/src/app/train.py", "exec"), names)
    assert names["main"]() == "main(): big"
