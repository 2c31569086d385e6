"""Work that several benchmarks share."""

import random
from collections.abc import Callable

import memviz


def many_lines(live_blocks: int) -> Callable[[], None]:
    """Each call allocates from one of 500 lines, and frees a random block if too many are live."""
    pool, live, chance = memviz.ArenaPool(memviz.SimulatedDevice()), [], random.Random(0)
    source = "lambda n: pool.allocate(n)"
    lines = [eval(compile(source, f"layer{n}.py", "eval"), {"pool": pool}) for n in range(500)]

    def step() -> None:
        live.append(chance.choice(lines)(chance.randrange(1, 20_000)))
        if len(live) > live_blocks:
            index = chance.randrange(live_blocks)
            live[index], live[-1] = live[-1], live[index]
            pool.free(live.pop())

    return step
