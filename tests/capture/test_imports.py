import sys
import threading

from memviz.capture.imports import when_imported
from tests.support.tools import wait_for


def test_a_library_that_another_thread_is_importing_is_watched_once_it_is_whole(
    tmp_path, monkeypatch
):
    (tmp_path / "slow_library.py").write_text("import time; time.sleep(0.5); whole = True")
    monkeypatch.syspath_prepend(tmp_path)
    threading.Thread(target=__import__, args=["slow_library"]).start()
    module, seen = wait_for(lambda: sys.modules.get("slow_library")), []
    when_imported("slow_library", lambda: seen.append(hasattr(module, "whole")))
    assert wait_for(lambda: seen) == [True]
