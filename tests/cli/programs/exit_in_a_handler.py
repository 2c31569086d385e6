"""A signal arrives while the recording is being finished, and its handler exits."""

import os
import pickle
import signal

assert pickle.loads(pickle.dumps(os._exit)) is os._exit
signal.signal(15, lambda *_: os._exit(7))
os.fsync = lambda descriptor: signal.raise_signal(15)
