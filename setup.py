"""Builds the Cython modules: the vector code once for each instruction set and precision."""

import os
import shlex
import sys
import sysconfig
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError, LinkError

NATIVE = Path("src/kernlogit/_native")
SANITIZE = os.environ.get("KERNLOGIT_SANITIZE") == "1"
# Only the one-lane loops that MSVC gets, so that they can be tested with any compiler.
SCALAR = os.environ.get("KERNLOGIT_SCALAR") == "1"

# Never -ffast-math, which changes the whole process, nor -march=native.
GNU_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
MSVC_FLAGS = ["/O2", "/fp:precise", "/std:c11"]
# GCC does not align the stack for wide vectors on Windows.
MINGW_FLAGS = ["-DMS_WIN64", "-Wa,-muse-unaligned-vector-move"]
SANITIZER_FLAGS = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
VECTOR_FLAGS = {
    "avx2": {"gnu": ["-mavx2", "-mfma"], "msvc": ["/arch:AVX2"]},
    "avx512": {"gnu": ["-mavx512f", "-mavx512dq", "-mfma"], "msvc": ["/arch:AVX512"]},
}


def architectures():
    """Those that the compiler builds for. A universal2 Python on macOS has two."""
    target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
    target = target.replace("universal2", "x86_64 arm64").replace("amd64", "x86_64")
    return {name for name in ("x86_64", "arm64") if name in target}


def vector_flags(isa, family):
    flags = VECTOR_FLAGS.get(isa, {}).get(family, [])
    if len(architectures()) > 1:  # Clang refuses them in the pass for arm64
        return [word for flag in flags for word in ("-Xarch_x86_64", flag)]
    return flags


def extensions():
    has_wide_vectors = "x86_64" in architectures() and not SCALAR
    instruction_sets = ["baseline", *(VECTOR_FLAGS if has_wide_vectors else [])]
    names = [f"{isa}_{precision}" for isa in instruction_sets for precision in ("f64", "f32")]
    return [
        Extension(
            f"kernlogit._native.{name}",
            [(NATIVE / f"{name}.pyx").as_posix()],
            include_dirs=[NATIVE.as_posix()],
            depends=[header.as_posix() for header in NATIVE.glob("*.h")],
            define_macros=[("KL_SINGLE", "1")] if name.endswith("f32") else [],
        )
        for name in [*names, "dense", "sparse", "splines", "trees", "warps", "cpu"]
    ]


class BuildModules(build_py):
    def run(self):
        # A package that an earlier build left there would hide a module of the same name.
        for earlier in Path(self.build_lib, "kernlogit").rglob("*.py"):
            earlier.unlink()
        super().run()


class BuildExtensions(build_ext):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or True

    def build_extensions(self):
        family = "msvc" if self.compiler.compiler_type == "msvc" else "gnu"
        compile_flags, link_flags = self.openmp_flags(family)
        compile_flags = [*(MSVC_FLAGS if family == "msvc" else GNU_FLAGS), *compile_flags]
        if family == "gnu" and sysconfig.get_platform() == "win-amd64":
            compile_flags += MINGW_FLAGS
        if SCALAR:
            compile_flags += ["-DKL_SCALAR"]
        if SANITIZE:
            compile_flags += SANITIZER_FLAGS
            link_flags += SANITIZER_FLAGS
        for extension in self.extensions:
            isa = extension.name.rpartition(".")[2].partition("_")[0]
            extension.extra_compile_args = compile_flags + vector_flags(isa, family)
            extension.extra_link_args = link_flags
        super().build_extensions()

    def openmp_flags(self, family):
        """Compile and link flags for OpenMP, or none if the compiler cannot use it."""
        if family == "msvc":
            return ["/openmp"], []
        flags = ["-fopenmp"], ["-fopenmp"]
        if sys.platform == "darwin" and not self.links(*flags):
            flags = ["-Xpreprocessor", "-fopenmp"], ["-lomp"]  # Apple Clang with libomp
        if self.links(*flags):
            return flags
        self.warn("the compiler has no OpenMP: kernlogit will run on one thread")
        return [], []

    def links(self, compile_flags, link_flags):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text("#include <omp.h>\nint main() { return !omp_get_max_threads(); }\n")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=compile_flags)
                # A module is linked with LDFLAGS, but a program is not.
                flags = [*shlex.split(os.environ.get("LDFLAGS", "")), *link_flags]
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                return False
        return True


setup(
    cmdclass={"build_py": BuildModules, "build_ext": BuildExtensions},
    ext_modules=cythonize(
        extensions(),
        build_dir="build/cython-checked" if SANITIZE else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": SANITIZE,
            "initializedcheck": SANITIZE,
            "wraparound": False,
            "cdivision": True,
            "freethreading_compatible": True,
        },
    ),
)
