import gc
import threading
import weakref

from memviz.capture.threads import other_threads_frames


def test_it_sees_other_threads_and_keeps_no_variable_of_its_caller_alive():
    def wait():
        begun.set()
        over.wait()

    def look():
        local = threading.Event()
        return {frame.f_code for frame in other_threads_frames()}, weakref.ref(local)

    begun, over = threading.Event(), threading.Event()
    (thread := threading.Thread(target=wait)).start()
    begun.wait()
    gc.disable()
    try:
        codes, local = look()
    finally:
        gc.enable()
        over.set()
        thread.join()
    assert (wait.__code__ in codes, look.__code__ in codes, local()) == (True, False, None)
