"""Runs the C++ tests under sanitizers, and the fuzzers."""

import os
from collections.abc import Sequence
from pathlib import Path

from tools import workspace
from tools.workspace import CORES, DEV, ROOT, run

THREADED_TESTS = {
    "support_tests": "*",
    "vk_tests": "Threads.*:Streams.*:Staging.*:Recordings.*:Memory.*:Pipelines.*",
    "runtime_tests": "SessionThreads.*:Pool.*",
}
# These repeat the kernel tests for more sizes, tiles and precisions. That varies the shaders, which no
# sanitizer sees, far more than the C++ that runs.
KERNEL_SWEEPS = ("Matmuls.*", "MatrixUnits.*", "TileTables.*", "Kernels.*/fp32", "Kernels.*/fp16")
FUZZERS = ("model", "tensor_file", "cache_file", "compiled_file")


def usual_dependencies() -> str:
    """An option for CMake that takes other libraries from the usual build, which saves minutes."""
    workspace.build("pumice_dependencies")
    return f"-DPUMICE_DEPENDENCIES_FROM={workspace.BUILD}"


def test_threads() -> None:
    """Runs the tests that start threads under ThreadSanitizer, on the driver that its suppression names."""
    folder = DEV / "build-tsan"
    workspace.cmake_build(
        folder, list(THREADED_TESTS), "-DCMAKE_CXX_FLAGS=-fsanitize=thread -g1", usual_dependencies()
    )
    workspace.use_lavapipe()
    os.environ.pop("PUMICE_VALIDATE", None)  # The validation layer races with itself.
    os.environ["TSAN_OPTIONS"] = "suppressions=tests/cpp/vk/tsan.supp"
    for program, cases in THREADED_TESTS.items():
        run(folder / "tests/cpp" / program, "--gtest_brief=1", f"--gtest_filter={cases}")


def build_with_address_sanitizer(
    folder: Path, targets: Sequence[str], *more_flags: str, left_out: Sequence[str] = ()
) -> None:
    """With clang, which has libFuzzer, on the standard library of the usual compiler."""
    workspace.use_build_tools()
    clang = workspace.clang_prefix() / "bin/clang++-22"
    libraries = DEV / "libraries"
    flags = [
        f"--sysroot={next(libraries.glob('*-linux-gnu/sysroot'))}",
        f"--gcc-install-dir={next(libraries.glob('lib/gcc/*/*'))}",
        "-gline-tables-only -D_GLIBCXX_ASSERTIONS",
        "-fsanitize=address,undefined -fno-sanitize-recover=all",
        "-Xclang -fno-pch-timestamp",  # For ccache.
        *more_flags,
    ]
    workspace.cmake_build(
        folder,
        targets,
        f"-DCMAKE_CXX_COMPILER={clang}",
        f"-DCMAKE_CXX_FLAGS={' '.join(flags)}",
        f"-DCMAKE_EXE_LINKER_FLAGS=-B{libraries / 'bin'}",
        *workspace.UNOPTIMISED_UNITY_BUILD,
        usual_dependencies(),
        "-DPUMICE_BUILD_FUZZERS=ON",
        f"-DPUMICE_TESTS_LEFT_OUT={':'.join(['*.Slowly*', *left_out])}",
    )
    os.environ["UBSAN_OPTIONS"] = "print_stacktrace=1"
    os.environ["ASAN_SYMBOLIZER_PATH"] = str(clang.with_name("llvm-symbolizer-22"))


def test_memory(with_sweeps: bool) -> None:
    """Runs the C++ tests under AddressSanitizer and UBSan."""
    folder = DEV / "build-asan"
    # Optimising would add more to the build than it takes from the tests.
    build_with_address_sanitizer(
        folder, ["unit_tests", "fuzzers"], "-O0", left_out=() if with_sweeps else KERNEL_SWEEPS
    )
    workspace.use_lavapipe()
    os.environ["LSAN_OPTIONS"] = f"suppressions={ROOT / 'tests/cpp/vk/lsan.supp'}"
    run("ctest", "--test-dir", folder, "-L", "unit", "--output-on-failure", "--parallel", str(CORES))


def fuzz(name: str, options: Sequence[str]) -> None:
    """What it learns stays in .dev/fuzz/NAME, and what it finds goes beside that folder."""
    folder = DEV / "build-fuzz"
    build_with_address_sanitizer(folder, [f"fuzz_{name}"], "-O1", "-fsanitize=fuzzer-no-link")
    corpus = DEV / "fuzz" / name
    if not corpus.exists():
        run("python", ROOT / "tests/fuzz/seeds.py", name, corpus)
    defaults = ["-max_total_time=1200", "-max_len=16384", "-timeout=120", f"-artifact_prefix={corpus}-"]
    run(folder / f"tests/fuzz/fuzz_{name}", *defaults, *options, corpus)
