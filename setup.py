"""Builds the C++ kernels. Everything else is in pyproject.toml."""

from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning.
FLOAT_FLAGS = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math", "-fno-math-errno"]

ParallelCompile().install()
setup(
    ext_modules=[
        Pybind11Extension(
            "nlcl_fast._native",
            sorted(map(str, Path("csrc").glob("*.cpp"))),
            depends=sorted(map(str, Path("csrc").glob("*.h"))),
            cxx_std=17,
            extra_compile_args=["-O3", "-fno-wrapv", *FLOAT_FLAGS],
            optional=True,  # Without a compiler, the package installs and uses the reference.
        )
    ]
)
