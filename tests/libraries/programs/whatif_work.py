"""Requests that grow. Run as a program, it prints the most that was reserved for them."""

import torch

from tests.support.live import MiB, empty


def work():
    kept = []
    for step in range(1, 30):
        x = empty(step * 5 * MiB)
        kept.append(empty(2 * MiB))
        del x


if __name__ == "__main__":
    work()
    print(torch.cuda.max_memory_reserved())
