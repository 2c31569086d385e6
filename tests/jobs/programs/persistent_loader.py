"""Its workers are still there at the end, when PyTorch's own handler of SIGTERM ends them."""

import sys

import numpy
from torch.utils.data import DataLoader


class Arrays:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return numpy.empty(2**24, "uint8").size


if __name__ == "__main__":
    options = {"persistent_workers": True, "multiprocessing_context": sys.argv[1]}
    loader = DataLoader(Arrays(), num_workers=2, **options)
    print(sum(map(int, loader)))
