"""RMM, live. The truth is its own statistics adaptor and `pool_size()`."""

import pytest

from tests.support.tools import needs, run_job

# A resource that needs no GPU, and the call through which C++ and cuDF find the current one.
ON_THE_HOST = """
    import itertools, weakref
    def resource(most=GiB):
        addresses = itertools.count(2**30, 2**30)
        def allocate(nbytes, stream):
            if nbytes > most:
                raise MemoryError
            return next(addresses)
        return rmm.mr.CallbackMemoryResource(allocate, lambda *_: None)
    def current():
        return sys.modules["rmm.pylibrmm.memory_resource"].get_per_device_resource(0)
"""


@pytest.fixture(autouse=True)
def _needs_rmm():
    needs("rmm")


def test_requests_are_counted_under_each_resource_that_the_user_sets():
    run_job(
        ON_THE_HOST
        + """
    watch = memviz.watch()
    import rmm
    theirs = rmm.mr.StatisticsResourceAdaptor(resource())
    rmm.mr.set_per_device_resource(0, theirs)
    assert rmm.mr.get_per_device_resource(0) is theirs
    first = current()
    kept = first.allocate(1000)
    first.deallocate(first.allocate(MiB), MiB)
    pool, true = pool_of(watch, "rmm"), theirs.allocation_counts
    assert (pool.in_use_bytes, pool.peak_in_use_bytes) == (true.current_bytes, true.peak_bytes)
    assert (pool.allocations, pool.frees, pool.reserved_bytes) == (2, 1, None)
    assert not pool.lower_bounds and not pool.notes
    theirs.push_counters()
    assert pool_of(watch, "rmm").in_use_bytes == 1000
    theirs.pop_counters()

    rmm.mr.set_per_device_resource(0, rmm.mr.LimitingResourceAdaptor(resource(), 8 * MiB))
    current().allocate(2 * MiB)
    first.deallocate(kept, 1000)
    assert fails(MemoryError, current().allocate, 7 * MiB)
    pool = pool_of(watch, "rmm")
    assert (pool.in_use_bytes, pool.allocations, pool.limit_bytes) == (2 * MiB, 3, 8 * MiB)
    assert "It was for 7.0 MiB at" in pool.notes[0]
    watch.stop()
    assert type(current()) is rmm.mr.LimitingResourceAdaptor
    """
    )


def test_a_replaced_resource_is_not_kept_alive():
    run_job(
        ON_THE_HOST
        + """
    import rmm
    watch, release = memviz.watch("rmm"), lambda *_: None
    rmm.mr.set_per_device_resource(0, rmm.mr.CallbackMemoryResource(lambda *_: 4096, release))
    alive, release = weakref.ref(release), None
    current().deallocate(current().allocate(1000), 1000)
    held = current()
    rmm.mr.set_per_device_resource(0, resource())
    assert alive() is not None
    del held
    assert alive() is None and pool_of(watch, "rmm").allocations == 1
    """
    )


def test_a_resource_set_behind_our_back_is_said_to_be_missed_and_then_followed():
    run_job(
        ON_THE_HOST
        + """
    import rmm
    from rmm.mr import set_per_device_resource
    watch = memviz.watch()
    set_per_device_resource(0, resource())
    current().allocate(1000)
    watch.summary()
    current().allocate(500)
    pool = pool_of(watch, "rmm")
    assert pool.in_use_bytes == 500 and "in_use_bytes" in pool.lower_bounds
    assert "requests were missed" in pool.notes[0]
    """
    )


@pytest.mark.gpu
def test_counters_go_on_through_reinitialize_and_rmms_own_tools_still_work(tmp_path):
    run_job(
        """
        import rmm, rmm.statistics
        from rmm import reinitialize
        watch = memviz.watch()
        direct = rmm.DeviceBuffer(size=MiB)
        pool = pool_of(watch, "rmm")
        assert (pool.in_use_bytes, pool.reserved_bytes, pool.lower_bounds) == (MiB, MiB, ())
        del direct
        for lap in (1, 2):
            reinitialize(pool_allocator=True, initial_pool_size=lap * GiB)
            grown = rmm.DeviceBuffer(size=1000)
            grown.resize(3 * GiB)  # from C++
            with rmm.statistics.statistics():
                inner = rmm.DeviceBuffer(size=512)
                assert rmm.statistics.get_statistics().current_bytes == 512
                assert pool_of(watch, "rmm").in_use_bytes == 3 * GiB + 512
            assert fails(MemoryError, lambda: rmm.DeviceBuffer(size=2**40))
            pool = pool_of(watch, "rmm")
            assert pool.reserved_bytes == rmm.mr.get_current_device_resource().pool_size()
            assert (pool.allocations, pool.failures) == (1 + 3 * lap, lap), pool
            assert device_of(watch).outside_bytes == nvml_says() - pool.reserved_bytes < GiB
            del grown, inner
        reinitialize(logging=True, log_file_name=sys.argv[1])
        assert rmm.get_log_filenames()[0].endswith("log.dev0.csv") and nvml_says() < GiB
        rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())
        kept = rmm.DeviceBuffer(size=MiB)
        assert pool_of(watch, "rmm").reserved_bytes is device_of(watch).outside_bytes is None
        """,
        str(tmp_path / "log.csv"),
    )


def test_an_adaptors_peak_counts_only_when_it_is_reached():
    run_job(
        ON_THE_HOST
        + """
    import rmm
    first, second = resource(), resource()
    with memviz.watch("rmm"):
        rmm.mr.set_per_device_resource(0, first)
        held = current()
        held.deallocate(held.allocate(GiB), GiB)
    watch = memviz.watch("rmm")
    rmm.mr.set_per_device_resource(0, second)
    current().deallocate(current().allocate(1000), 1000)
    current().allocate(600)
    rmm.mr.set_per_device_resource(0, first)
    pool = pool_of(watch, "rmm")
    assert (pool.in_use_bytes, pool.peak_in_use_bytes, pool.lower_bounds) == (600, 1000, ())
    """
    )


def test_a_block_may_be_freed_through_a_later_resource_as_pytorch_does():
    run_job(
        ON_THE_HOST
        + """
    watch = memviz.watch("rmm")
    import rmm
    rmm.mr.set_per_device_resource(0, below := resource())
    first, second = current().allocate(MiB), current().allocate(KiB)
    rmm.mr.set_per_device_resource(0, rmm.mr.LimitingResourceAdaptor(below, GiB))
    current().deallocate(first, MiB)
    assert (pool_of(watch, "rmm").in_use_bytes, pool_of(watch, "rmm").frees) == (KiB, 1)
    watch.stop()
    current().deallocate(second, KiB)
    assert not [pool for pool in memviz.watch("rmm").summary().pools if pool.in_use_bytes]
    """
    )


def test_once_the_resource_is_in_the_users_hands_the_figures_are_lower_bounds():
    run_job(
        ON_THE_HOST
        + """
    watch = memviz.watch("rmm")
    import pkgutil
    assert pkgutil.get_data("rmm", "VERSION")
    import rmm
    rmm.mr.set_per_device_resource(0, resource())
    current().allocate(KiB)
    rmm.mr.get_per_device_resource(0).allocate(MiB)
    assert "in_use_bytes" in pool_of(watch, "rmm").lower_bounds
    """
    )
