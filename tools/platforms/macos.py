"""macOS on arm64. Its programs are linked and inspected here, but nothing can run them."""

import sys
import tempfile
import zipfile
from pathlib import Path

from tools import workspace
from tools.platforms import mach_o
from tools.platforms.base import Platform, TargetPython
from tools.platforms.macos_toolchain import OLDEST_MACOS, llvm_prefix, llvm_tool, sdk


def python_prefix(version: str) -> Path:
    return workspace.conda_prefix(f"python-{version}-osx-arm64", [f"python={version}"], "osx-arm64")


class MacOs(Platform):
    name = "macos_arm64"
    wheel_tag = f"macosx_{OLDEST_MACOS.replace('.', '_')}_arm64"

    def cmake_options(self) -> list[str]:
        # libSystem's stub is of a later macOS, so only its headers can tell that a function is too new.
        flags = "-Werror=unguarded-availability-new"
        settings = {
            "SYSTEM_NAME": "Darwin",
            "SYSTEM_VERSION": "23",  # The kernel of macOS 14.
            "SYSTEM_PROCESSOR": "arm64",
            "OSX_ARCHITECTURES": "arm64",
            "OSX_DEPLOYMENT_TARGET": OLDEST_MACOS,
            "OSX_SYSROOT": sdk(),
            "C_COMPILER": llvm_tool("clang"),
            "CXX_COMPILER": llvm_tool("clang++"),
            "C_COMPILER_TARGET": f"arm64-apple-macos{OLDEST_MACOS}",
            "CXX_COMPILER_TARGET": f"arm64-apple-macos{OLDEST_MACOS}",
            "C_FLAGS": flags,
            "CXX_FLAGS": flags,
            # clang's hold the path of their build folder, and ccache would hand them to another.
            "DISABLE_PRECOMPILE_HEADERS": "ON",
            "AR": llvm_tool("llvm-ar"),
            "RANLIB": llvm_tool("llvm-ranlib"),
            # These two sign the file again after they have changed it.
            "STRIP": llvm_tool("llvm-strip"),
            "INSTALL_NAME_TOOL": llvm_tool("llvm-install-name-tool"),
        }
        for kind in ("EXE", "SHARED", "MODULE"):
            settings[f"{kind}_LINKER_FLAGS"] = f"-fuse-ld=lld --ld-path={llvm_prefix() / 'bin/ld64.lld'}"
        return [*(f"-DCMAKE_{name}={value}" for name, value in settings.items()), *workspace.UNITY_BUILD]

    def python(self, version: str) -> TargetPython:
        suffix = f".cpython-{version.replace('.', '')}-darwin.so"
        return TargetPython(python_prefix(version) / f"include/python{version}", suffix)

    def check_wheel(self, wheel: Path) -> None:
        # The oldest Python that the wheel's name admits, such as cp312.
        version = "3." + wheel.name.split("-")[2].removeprefix("cp3")
        with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as scratch:
            archive.extractall(scratch)
            faults = mach_o.faults_in(Path(scratch), python_prefix(version) / f"bin/python{version}")
        if faults:
            sys.exit("\n  ".join([f"dev: {wheel.name} would not load:", *faults]))


PLATFORM = MacOs()
