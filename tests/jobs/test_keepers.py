"""The variables that `memviz run` names for a failure or a leak."""

import re

import pytest

import memviz
from tests.support.runs import MEMVIZ, call, script
from tests.support.tools import needs


def finding_of(job, folder):
    done = call(
        [*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz", script(folder, job)], folder
    )
    assert "memviz failed" not in done.stderr
    return done, memviz.open(folder / "run.memviz").summary().findings[0].message


def test_a_failure_that_is_caught_names_what_held_the_pool_then(tmp_path):
    job = """import memviz, numpy as np
def main():
    with memviz.DirectAllocator(memviz.HostDevice(capacity_bytes=2**24)).install():
        tables = {"users": np.empty((3, 2**22), "u1")}
        np.empty(2**23, "u1")
try:
    main()
except MemoryError:
    raise SystemExit(1)
"""
    _, message = finding_of(job, tmp_path)
    assert "Kept by main(): tables[…] (uint8[3, 4194304], 12.0 MiB at the failure)" in message


def test_a_short_leak_is_named_at_the_end_and_no_cycle_is_collected_for_it(tmp_path):
    job = """import gc, time, numpy as np
gc.disable()
class Noisy:
    def __del__(self):
        print("collected")
cycle = Noisy()
cycle.me, history = cycle, []
del cycle
for step in range(100):
    history.append(np.empty(2**20, "u1"))
    time.sleep(0.01)
print("over")
"""
    done, message = finding_of(job, tmp_path)
    assert "Kept by history (100 arrays such as uint8[1048576], 100.0 MiB at the end)" in message
    assert done.stdout.startswith("over")


@pytest.mark.parametrize("batch_mib", [50, 200])
def test_a_leak_is_not_laid_to_a_variable_that_holds_one_array_of_its_line(batch_mib, tmp_path):
    job = f"""import time, numpy as np
history = []
for step in range(100):
    batch = np.empty({batch_mib} * 2**20, "u1"); history.append(np.empty(2**20, "u1"))
    time.sleep(0.01)
"""
    _, message = finding_of(job, tmp_path)
    assert "Kept by history (100 arrays" in message
    assert "batch" not in message


@pytest.mark.slow
def test_a_search_amid_compiled_code_is_not_compiled(tmp_path):
    needs("torch")
    job = """import time, numpy as np, torch
@torch.compile(backend="eager")
def step(x):
    time.sleep(0.01)  # a graph break, after which the search begins
    return x + 1
def main():
    step(x := torch.ones(2))
    frames, kept, end = torch._dynamo.convert_frame.FRAME_COUNTER, [], time.time() + 25
    def loop():
        import memviz
        while not memviz.current().data.peek().remarks.keepers and time.time() < end:
            kept.append(np.empty(2**16, "u1"))
            for _ in range(2):
                step(x)
    loop()
    print(torch._dynamo.convert_frame.FRAME_COUNTER - frames)
main()
"""
    done, message = finding_of(job, tmp_path)
    assert ("kept (" in message, done.stdout) == (True, "0\n")


@pytest.mark.parametrize("taken", ["locals()", "sys._getframe().f_locals", "eval('vars()')"])
@pytest.mark.parametrize("also", ["pass", "frame = sys._getframe()"])
def test_a_search_names_a_functions_variables_and_leaves_its_locals_alone(taken, also, tmp_path):
    """The search meets main() as a running frame, in the traceback, and perhaps in a variable."""
    job = f"""import sys, memviz, numpy as np
def plain(variables):
    return variables if type(variables) is dict else dict(variables)
def main(steps=50):
    config = plain({taken})
    {also}
    with memviz.DirectAllocator(memviz.HostDevice(capacity_bytes=2**24)).install():
        kept = np.empty(3 * 2**22, "u1")
        try:
            1 / 0
        except ZeroDivisionError:
            try:
                np.empty(2**23, "u1")
            except MemoryError:
                print(config)
main()
raise SystemExit(1)
"""
    done, message = finding_of(job, tmp_path)
    assert done.stdout == "{'steps': 50}\n"
    assert "Kept by main(): kept (uint8[12582912], 12.0 MiB at the failure)" in message


def test_a_search_leaves_the_jobs_timeouts_alone(tmp_path):
    job = """import signal, time, numpy as np
data, kept = [{"a": [n]} for n in range(300_000)], []
def on_alarm(*_):
    raise TimeoutError
def main(steps=50):
    caught = 0
    for _ in range(steps):
        kept.append(np.empty(2**21, "u1"))
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            for _ in range(400):
                time.sleep(0.005)
        except TimeoutError:
            caught += 1
    print(caught)
signal.signal(signal.SIGALRM, on_alarm)
main()
"""
    assert finding_of(job, tmp_path)[0].stdout == "50\n"


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["faked", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_pytorch_job_is_looked_into_and_its_failure_names_its_variable(driver, request, tmp_path):
    needs("torch")
    variables = request.getfixturevalue("faked_driver") if driver == "faked" else {}
    job = """import os, subprocess, sys, torch
torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
model = torch.nn.Linear(1024, 1024).cuda()
optimizer, outputs = torch.optim.SGD(model.parameters(), lr=0), []
for step in range(1000):
    outputs.append((y := model(torch.ones(2048, 1024, device="cuda"))).detach())
    y.sum().backward()
    optimizer.step()
    if step == 40:
        for command in (["summary", "--pid"], ["top"]):
            subprocess.run([sys.executable, "-m", "memviz", *command, str(os.getpid())], check=True)
"""
    done = call([*MEMVIZ, "run", "-o", "run.memviz", script(tmp_path, job)], tmp_path, **variables)
    assert "OutOfMemoryError" in done.stderr
    assert " ".join(done.stdout.split()).count("job.py:6 keeps growing, by 8.0 MiB a step") == 2
    failure = memviz.open(tmp_path / "run.memviz").summary().findings[0].message
    assert "because a leak at" in failure
    assert re.search(r"Kept by outputs \(\d+ arrays such as float32\[2048, 1024\]", failure)
