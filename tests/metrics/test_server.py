import contextlib
import gzip
import os
import socket
import sys
import threading
import urllib.request

import pytest

import memviz
from memviz.metrics import server as server_module
from tests.support.runs import script
from tests.support.scraping import at, free_port, get, is_open, running, scrape, values
from tests.support.tools import wait_for


def test_a_scrape_does_not_wait_for_an_allocation(host):
    class Stuck(memviz.Allocator):
        def take(self, *request):
            scraped.update(scrape(server, pool="stuck"))
            return super().take(*request)

    server, scraped = memviz.watch().serve_metrics(port=0), {}
    Stuck(host).allocate(8)
    assert scraped["memviz_in_use_bytes", "host"] == 0


def test_it_listens_on_loopback_and_stops_with_the_watch():
    with memviz.watch() as watch:
        server = watch.serve_metrics(port=0)
        assert server._listener.socket.getsockname()[0] == "127.0.0.1"
    assert not is_open(server.port)
    with pytest.raises(RuntimeError, match="stopped"):
        watch.serve_metrics(port=0)


def test_a_new_watch_takes_over_the_port(host):
    port, pool = free_port(), memviz.DirectAllocator(host)
    for _ in range(5):
        server = memviz.watch().serve_metrics(port=port)
        pool.allocate(1)
    assert scrape(server, pool=pool.name)["memviz_allocations_total", "host"] == 1
    watch = memviz.watch()
    assert scrape(server, pool=pool.name)["memviz_allocations_total", "host"] == 0
    assert watch.serve_metrics(port=0) is server
    moved = watch.serve_metrics(port=free_port())
    assert (is_open(port), is_open(moved.port)) == (False, True)


def test_a_taken_port_is_named_and_the_old_server_stays():
    watch = memviz.watch()
    server = watch.serve_metrics(port=0)
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(OSError, match=f"127.0.0.1:{port}: Address already in use.*port=0"):
            watch.serve_metrics(port=port)
    assert is_open(server.port)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_leaves_the_port_alone():
    watch = memviz.watch("numpy")
    server = watch.serve_metrics(port=0)
    if (child := os.fork()) == 0:
        threading.Timer(20, os._exit, [2]).start()
        watch.stop()
        os._exit(server._listener.socket.fileno() != -1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert "memviz_in_use_bytes" in get(server.url)


def test_it_compresses_when_asked_and_has_no_other_pages():
    server = memviz.watch().serve_metrics(port=0)
    request = urllib.request.Request(server.url, headers={"Accept-Encoding": "gzip"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        assert b"memviz_info" in gzip.decompress(reply.read())
    assert "memviz_info" in get(at(server.port, "/"))
    with pytest.raises(OSError, match="404"):
        get(at(server.port, "/favicon.ico"))


def test_scrapers_that_hang_or_talk_nonsense_keep_no_other_out(monkeypatch, capfd):
    monkeypatch.setattr(server_module, "PATIENCE_SECONDS", 1)
    watch = memviz.watch()
    server = watch.serve_metrics(port=0)
    with contextlib.ExitStack() as closing:
        for words in (b"", b"GET /met", b"\x16\x03\x01\n\n", b"POST / HTTP/1.1\r\n\r\n") * 10:
            client = closing.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(words)
        wait_for(lambda: values(server.url, "memviz_info", "version"))
        watch.stop()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("start", ["loop()", "threading.Thread(target=loop).start()"])
def test_a_loop_that_lets_go_of_the_gil_only_briefly_does_not_starve_a_scrape(start, tmp_path):
    code = f"""
        import memviz, os, sys, threading
        pool = memviz.BucketPool(memviz.HostDevice())
        pool.free(pool.allocate(8))
        memviz.watch("numpy").serve_metrics(int(sys.argv[1]))
        sys.setswitchinterval(1000)  # so that Python itself never steps in
        def loop():
            print("looping", flush=True)
            while True:
                for _ in range(30_000):
                    pool.free(pool.allocate(8))
                os.getcwd()
        {start}
    """
    port = free_port()
    with running([sys.executable, script(tmp_path, code), port], tmp_path) as job:
        wait_for(job.log.read_text)
        for _ in range(3):
            assert values(at(port), "memviz_hits_total", "pool")["bucket"] > 0
