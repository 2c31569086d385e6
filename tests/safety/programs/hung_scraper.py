"""A scraper that never reads holds up neither the job nor its end."""

import memviz
from tests.support.live import pool_of, scrape

import socket
import numpy as np

watch = memviz.watch("numpy")
pools = [memviz.BucketPool(memviz.HostDevice(), name="x" * 200) for _ in range(200)]
server, hung = watch.serve_metrics(port=0), socket.socket()
hung.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
hung.connect(("127.0.0.1", server.port))
hung.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
assert hung.recv(1) == b"H"
kept = [np.empty(100) for _ in range(10_000)]
assert scrape(server, pool="numpy")["in_use_bytes"] == 8_000_000
watch.stop()
assert pool_of(watch, "numpy", "host").allocations == 10_000
