"""Compiles the library's sources for the systems that come next. Nothing is linked or run."""

from tools import workspace
from tools.workspace import DEV, ROOT

# By CMake's names for the system and the processor: the packages, and the compiler's prefix.
TARGETS = {
    ("Windows", "x86_64"): (["gxx_impl_win-64=14.3.0"], "x86_64-w64-mingw32"),
    ("Linux", "aarch64"): (
        ["gxx_impl_linux-aarch64=14.3.0", "sysroot_linux-aarch64=2.28"],
        "aarch64-conda-linux-gnu",
    ),
}


def compile_all() -> None:
    workspace.use_build_tools()
    for (system, processor), (packages, triple) in TARGETS.items():
        prefix = workspace.conda_prefix(f"compiler-{triple}", packages)
        workspace.cmake_build(
            DEV / f"build-{triple}",
            ["pumice_c_api"],  # The top layer, which needs all the others.
            f"-DCMAKE_SYSTEM_NAME={system}",
            f"-DCMAKE_SYSTEM_PROCESSOR={processor}",
            f"-DCMAKE_CXX_COMPILER={prefix / 'bin' / triple}-g++",
            f"-DCMAKE_PROJECT_INCLUDE={ROOT / 'tools/cross.cmake'}",
            "-DCMAKE_BUILD_TYPE=None",
            "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON",  # They would hide a missing include.
            "-DCMAKE_CXX_FLAGS=-Werror",
            "-DPUMICE_BUILD_TESTS=OFF",
        )
