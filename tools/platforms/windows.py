"""Windows on x86-64: built with MinGW-w64 against the Universal C Runtime, and tested under Wine."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import conda, workspace
from tools.platforms import building, windows_wine
from tools.platforms.base import Platform, TargetPython
from tools.platforms.windows_wine import windows_path
from tools.workspace import CORES, DEV, ROOT, python_with, run, set_up

TRIPLE = "x86_64-w64-mingw32"
# What Windows 10 has, and what lies in the wheel or beside Python.
ALLOWED_IMPORTS = re.compile(
    r"(kernel32|advapi32|dbghelp|shell32|api-ms-win-crt-.*|python3\d*|pumice_engine)\.dll"
)
# pip reads a package's conditions for the system that it runs on, so colorama, for pytest, is named here.
TEST_PACKAGES = (
    *("pip", "numpy", "onnx", "onnxruntime", "huggingface_hub", "tokenizers"),
    *("pytest", "pytest-xdist", "colorama", "hypothesis"),
    *("pillow", "soundfile", "soxr"),
)
PUBLISHED_MODELS = "tests/python/models/test_published_models.py"
WITHOUT_VULKAN = (
    "tests/python/api/test_errors.py",
    "tests/python/cli/test_compile.py",
    "tests/python/integrations/test_ep.py",
    "tests/python/integrations/test_as_onnxruntime.py",
)
PYTHON_TESTS = (
    "tests/python/api",
    "tests/python/cli",
    "tests/python/launcher/test_launcher.py",
    "tests/python/windows",
    PUBLISHED_MODELS,
    "tests/python/integrations/test_ep.py",
    "tests/python/integrations/test_ep_bound_values.py",
    "tests/python/integrations/test_as_onnxruntime.py",
    "tests/python/integrations/test_fallback.py",
)
MINILM_FILES = ("onnx/model.onnx", "tokenizer.json")


def tool(name: str) -> Path:
    prefix = workspace.conda_prefix(f"compiler-{TRIPLE}", ["gxx_impl_win-64=14.3.0"])
    return prefix / "bin" / f"{TRIPLE}-{name}"


def python_prefix(version: str) -> Path:
    """conda-forge's build, which is made with MSVC as python.org's is."""
    return workspace.conda_prefix(f"python-{version}-win-64", [f"python={version}"], "win-64")


def imports_of(binary: Path) -> list[str]:
    listing = subprocess.run([tool("objdump"), "-p", binary], capture_output=True, text=True, check=True)
    return [name.lower() for name in re.findall(r"DLL Name: (\S+)", listing.stdout)]


def python_for_tests() -> Path:
    """This machine's pip fetches the packages, so that nothing under Wine needs the network."""
    prefix = python_prefix(workspace.PYTHON_VERSION)
    receipt = prefix / "installed-packages.txt"
    wanted = " ".join(TEST_PACKAGES) + conda.PYPI_VERSIONS.read_text()
    if not receipt.exists() or receipt.read_text() != wanted:
        target = ["--platform=win_amd64", "--only-binary=:all:", f"--target={prefix / 'Lib/site-packages'}"]
        set_up(python_with("pip"), *conda.PIP_INSTALL, *target, "--upgrade", *TEST_PACKAGES)
        receipt.write_text(wanted)
    return prefix / "python.exe"


def fetch_minilm() -> None:
    """Without the hub, the tests that need it say so."""
    download = "import sys, huggingface_hub as hub; hub.hf_hub_download(*sys.argv[1:])"
    for name in MINILM_FILES:
        command: list[str | Path] = [python_with("huggingface_hub"), "-c", download]
        subprocess.run([*command, "Xenova/all-MiniLM-L6-v2", name], check=False)


class Windows(Platform):
    name = wheel_tag = "win_amd64"

    def cmake_options(self) -> list[str]:
        return [
            "-DCMAKE_SYSTEM_NAME=Windows",
            "-DCMAKE_SYSTEM_PROCESSOR=AMD64",
            f"-DCMAKE_C_COMPILER={tool('gcc')}",
            f"-DCMAKE_CXX_COMPILER={tool('g++')}",
            *workspace.UNITY_BUILD,
            "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON",  # They save little in a unity build.
        ]

    def python(self, version: str) -> TargetPython:
        prefix, digits = python_prefix(version), version.replace(".", "")
        return TargetPython(
            include=prefix / "include",
            suffix=f".cp{digits}-win_amd64.pyd",
            library=prefix / f"libs/python{digits}.lib",
            stable_abi_library=prefix / "libs/python3.lib",
        )

    def check_wheel(self, wheel: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            shutil.unpack_archive(wheel, scratch, "zip")
            for binary in Path(scratch).rglob("*"):
                if binary.suffix not in (".dll", ".exe", ".pyd"):
                    continue
                if foreign := [name for name in imports_of(binary) if not ALLOWED_IMPORTS.fullmatch(name)]:
                    sys.exit(f"dev: {binary.name} needs {', '.join(foreign)}, which Windows may lack")

    def emulator(self) -> list[str]:
        return windows_wine.install()

    def test(self, pytest_arguments: Sequence[str]) -> None:
        os.environ["GALLIVM_PERF"] = "nopt"  # Most shaders run once, so lavapipe need not optimise them.
        os.environ["PUMICE_VALIDATE"] = "0"  # Wine's Vulkan loader has no layers.
        if not pytest_arguments:
            self.run_cpp_tests()
        out = DEV / f"tested-{self.name}"
        shutil.rmtree(out, ignore_errors=True)
        wine, python = self.emulator(), python_for_tests()
        wheel = windows_path(building.wheel(self, out))
        run(*wine, python, "-m", "pip", "uninstall", "--quiet", "--yes", "pumice")
        run(*wine, python, "-m", "pip", "install", "--no-index", "--no-warn-script-location", wheel)
        fetch_minilm()
        os.environ.update(
            WINEPATH=windows_path(python.parent / "Scripts"),
            PUMICE_C_PROGRAMS=windows_path(self.build_c_programs(out)),
            PUMICE_CACHE_DIR=windows_path(DEV / f"shaders-{self.name}"),
            HF_HUB_CACHE=windows_path(Path(os.environ["HF_HUB_CACHE"])),
            HF_HUB_OFFLINE="1",
        )
        pytest: list[str | Path] = [python, "-m", "pytest", "--thorough"]
        if pytest_arguments:
            run(*wine, *pytest, *pytest_arguments)
            return
        parallel = ["--numprocesses", str(min(CORES, 8))]
        run(*wine, *pytest, *parallel, "--dist", "loadfile", *PYTHON_TESTS)
        run(*wine, *pytest, *parallel, "--slow", "-m", "slow", "-k", "not floor", PUBLISHED_MODELS)
        # A process cannot take Vulkan away from its children under Wine, so Wine starts without it.
        for lack, chosen in (
            (
                {"VK_DRIVER_FILES": "/nowhere", "PUMICE_WINE_HAS_NO_DRIVER": "1"},
                "(vulkan and driver) or without_a_driver",
            ),
            ({"WINEDLLOVERRIDES": f"{windows_wine.OVERRIDES};vulkan-1="}, "vulkan and loader"),
        ):
            run(*windows_wine.install(**lack), *pytest, "-k", chosen, *WITHOUT_VULKAN)

    def run_cpp_tests(self) -> None:
        wine = self.emulator()
        programs = sorted(building.build(self, ["unit_tests"]).glob("tests/cpp/*_tests.exe"))

        def status_of(program: Path) -> int:
            command: list[str | Path] = [*wine, program, "--gtest_brief=1", "--gtest_filter=-*.Slowly*"]
            return subprocess.run(command, cwd=program.parent, check=False).returncode

        with ThreadPoolExecutor(CORES) as pool:
            failed = [
                program.name
                for program, status in zip(programs, pool.map(status_of, programs), strict=True)
                if status
            ]
        if failed:
            sys.exit(f"dev: these failed under Wine: {', '.join(failed)}")

    def build_c_programs(self, out: Path) -> Path:
        """Builds the tests' C programs against the archive, and returns the folder with them and its DLL."""
        archive = building.archive(self, out)
        shutil.unpack_archive(archive, out)
        prefix, folder = out / archive.stem, out / "programs"
        options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_RUNTIME_OUTPUT_DIRECTORY={prefix / 'bin'}"]
        source = ROOT / "tests/python/windows/programs"
        set_up("cmake", "-S", source, "-B", folder, "-G", "Ninja", *self.cmake_options(), *options)
        set_up("cmake", "--build", folder)
        return prefix / "bin"


PLATFORM = Windows()
