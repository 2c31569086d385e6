"""Builds the compiled modules and installs the .pth file; everything else is in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

CORES = os.cpu_count() or 1


def extension(path: Path) -> Extension:
    return Extension(
        ".".join(path.with_suffix("").parts),
        [source.as_posix() for source in (path, *path.parent.glob("*.c"))],
        include_dirs=["memviz/ledger", "memviz/capture", numpy.get_include()],
        depends=["memviz/ledger/interpreter.h", "memviz/capture/frames.h"],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_1_22_API_VERSION"),
        ],
        extra_compile_args=["-O2", "-ftree-vectorize", "-g0", "-fno-plt", "-Wno-sign-compare"],
    )


def size_of(path: Path) -> int:
    return sum(part.stat().st_size for part in path.parent.glob("*.pxi"))


class BuildIncrementally(build_ext):
    def run(self) -> None:
        self.parallel = CORES
        if self.inplace:  # an editable install would build in a folder that it then deletes
            self.build_lib, self.build_temp = "build/inplace", "build/objects"
        super().run()


class BuildWithPth(build_py):
    def run(self) -> None:
        super().run()
        # An editable install takes nothing from the build folder, but all that is in install_lib.
        editable = self.editable_mode
        folder = self.get_finalized_command("install").install_lib if editable else self.build_lib
        self.mkpath(folder)
        self.copy_file("memviz-autostart.pth", folder)


if __name__ == "__main__":  # Cython's workers may import this file
    largest_first = sorted(Path("memviz").rglob("*.pyx"), key=size_of, reverse=True)
    setup(
        cmdclass={"build_ext": BuildIncrementally, "build_py": BuildWithPth},
        ext_modules=cythonize(
            list(map(extension, largest_first)),
            build_dir="build/cython",
            nthreads=CORES,
            compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
        ),
    )
