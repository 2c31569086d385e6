"""Builds the compiled modules and installs the .pth file; everything else is in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

C_SOURCES = {"memviz.core._stacks": ["memviz/core/frames.c"]}


def extension(path: Path) -> Extension:
    name = ".".join(path.with_suffix("").parts)
    return Extension(
        name,
        [path.as_posix(), *C_SOURCES.get(name, [])],
        include_dirs=["memviz/core", numpy.get_include()],
        depends=["memviz/core/interpreter.h"],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_1_22_API_VERSION"),
        ],
        extra_compile_args=[]
        if os.name == "nt"
        else ["-O2", "-g0", "-fno-plt", "-Wno-sign-compare"],
    )


class BuildWithPth(build_py):
    def run(self) -> None:
        super().run()
        # An editable install takes nothing from the build folder, but all that is in install_lib.
        editable = self.editable_mode
        folder = self.get_finalized_command("install").install_lib if editable else self.build_lib
        self.mkpath(folder)
        self.copy_file("memviz-autostart.pth", folder)


setup(
    cmdclass={"build_py": BuildWithPth},
    ext_modules=cythonize(
        [extension(path) for path in sorted(Path("memviz").rglob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
