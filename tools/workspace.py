"""The .dev folder: tools, libraries and Vulkan drivers, each installed when a command first needs it."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tools import conda

ROOT = Path(__file__).resolve().parent.parent
DEV = ROOT / ".dev"
BUILD = DEV / "build"
# Downloads, objects and lint results are keyed by content, so checkouts may share this folder.
CACHE = Path(os.environ.get("PUMICE_DEV_CACHE") or DEV / "cache").resolve()
PYTHON_VERSION = "3.12"
CORES = len(os.sched_getaffinity(0))

# The oldest compiler that Pumice supports, with the C library of manylinux_2_28: the objects that the tests
# run are those that the wheel ships.
COMPILER = (f"gxx_impl_{conda.PLATFORM}", f"sysroot_{conda.PLATFORM}")
# For the tests' validator of SPIR-V, and the programs of tools/. CMake downloads Pumice's own.
LIBRARIES = ("spirv-tools", "libvulkan-headers")
# Each target is compiled as one file, so the templates that its sources share are compiled once.
UNITY_BUILD = ("-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0")
UNOPTIMISED_UNITY_BUILD = ("-DCMAKE_BUILD_TYPE=None", *UNITY_BUILD)
OPTIMUM = ("optimum==2.1.0", "optimum-onnx==0.1.0", "transformers==4.57.6", "huggingface_hub==0.36.2")
# Libraries that the slow tests run unchanged on the stand-in. They share optimum's environment.
ONNXRUNTIME_USERS = (
    "sentence-transformers==5.7.0",
    "ultralytics==8.4.190",
    "faster-whisper==1.2.1",
    "diffusers==0.39.0",
)


def version() -> str:
    return re.findall(r"project\(pumice VERSION ([0-9.]+)", (ROOT / "CMakeLists.txt").read_text())[0]


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def set_up(*command: str | Path) -> None:
    """Leaves the standard output to the program that the user asked for."""
    subprocess.run(command, cwd=ROOT, check=True, stdout=sys.stderr)


def prepend(variable: str, folder: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def conda_prefix(name: str, packages: Sequence[str], subdir: str = conda.PLATFORM) -> Path:
    conda.install(packages, DEV / name, CACHE, subdir)
    return DEV / name


def clang_prefix() -> Path:
    # clang-tidy needs the built-in headers, which come with the compiler.
    return conda_prefix(
        "clang", ["clang-tools", "clang-22", "llvm-tools-22", f"compiler-rt22_{conda.PLATFORM}"]
    )


def pip_install(prefix: Path, packages: Sequence[str]) -> Path:
    """Returns the prefix's Python, which then has these packages at their pinned versions."""
    python = prefix / "bin/python"
    receipt = prefix / f"installed-{'-'.join(packages)}.txt"
    pins = conda.PYPI_VERSIONS.read_text()
    if not receipt.exists() or receipt.read_text() != pins:
        print(f"Fetching {', '.join(packages)} from PyPI", file=sys.stderr, flush=True)
        set_up(python, *conda.PIP_INSTALL, "--no-compile", *packages)
        receipt.write_text(pins)
    return python


def python_with(*packages: str, version: str = PYTHON_VERSION) -> Path:
    """A Python of our own, since the system's may lack the headers that an extension needs."""
    return pip_install(conda_prefix(f"python-{version}", [f"python={version}", "pip"]), packages)


def folder_with(requirement: str) -> Path:
    """For PYTHONPATH, where it hides the pinned version of that package."""
    folder = DEV / requirement.replace("==", "-")
    if not (folder / "installed.txt").exists():
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile", "--upgrade"]
        set_up(python_with("pip"), "-m", "pip", "install", *options, "--target", folder, requirement)
        (folder / "installed.txt").touch()
    return folder


def python_with_torch() -> Path:
    prefix = conda_prefix("torch", [f"python={PYTHON_VERSION}", "pip", "pytorch-cpu", "torchvision"])
    exporters = ["timm", "transformers", "onnx", "onnxscript", "onnxruntime-genai"]
    return pip_install(prefix, [*exporters, "onnxruntime", "pytest", "matplotlib"])


def python_with_optimum() -> Path:
    """It needs an older transformers, so it lies over PyTorch's environment, with pins of its own."""
    python = DEV / "optimum/bin/python"
    set_up(python_with_torch(), "-m", "venv", "--system-site-packages", DEV / "optimum")
    set_up(
        python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *OPTIMUM, *ONNXRUNTIME_USERS
    )
    return python


def isolate() -> None:
    """Keeps what the tools write inside the checkout, and the user's own Python packages out."""
    os.environ.pop("PYTHONPATH", None)
    os.environ.update(
        PYTHONNOUSERSITE="1",
        ORT_DISABLE_TELEMETRY="1",
        PIP_ROOT_USER_ACTION="ignore",
        PIP_CACHE_DIR=str(CACHE / "pip"),
        HF_HUB_CACHE=str(CACHE / "models"),
        HF_XET_CACHE=str(CACHE / "model-chunks"),
        CCACHE_DIR=str(CACHE / "ccache"),
        CCACHE_BASEDIR=str(ROOT),
        CCACHE_SLOPPINESS="pch_defines,time_macros",  # Needed to cache with precompiled headers.
        CCACHE_PCH_EXTSUM="1",
        MESA_SHADER_CACHE_DIR=str(CACHE / "mesa"),
        PUMICE_DOWNLOADS=str(CACHE / "downloads"),
        PUMICE_CACHE_DIR=str(DEV / "shaders"),
    )


def use_build_tools() -> None:
    prepend("PATH", conda_prefix("tools", ["cmake", "ninja", "ccache", "pkg-config"]) / "bin")
    # In one prefix, so that there is one libstdc++.
    libraries = conda_prefix("libraries", [*COMPILER, *LIBRARIES])
    prepend("CMAKE_PREFIX_PATH", libraries)
    os.environ["CXX"] = str(next(libraries.glob("bin/*-linux-gnu-c++")))
    os.environ["CC"] = os.environ["CXX"].removesuffix("c++") + "cc"
    os.environ["CMAKE_C_COMPILER_LAUNCHER"] = os.environ["CMAKE_CXX_COMPILER_LAUNCHER"] = "ccache"
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(CORES))


def discard_if_stale(build_folder: Path, options: Sequence[str] = ()) -> None:
    """Ninja does not notice new libraries, whose files keep their dates, and CMake refuses a moved folder."""
    receipt = build_folder / "built-with.txt"
    wanted = f"{ROOT} {conda.VERSIONS} {conda.PUBLISHED_BEFORE} {options}"
    if not receipt.exists() or receipt.read_text() != wanted:
        shutil.rmtree(build_folder, ignore_errors=True)
        build_folder.mkdir()
        receipt.write_text(wanted)


def cmake_build(folder: Path, targets: Sequence[str], *options: str) -> None:
    discard_if_stale(folder, options)
    if not (folder / "build.ninja").exists():
        set_up("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DPUMICE_BUILD_TESTS=ON", *options)
    set_up("cmake", "--build", folder, "--target", *targets)


def build(target: str = "all") -> None:
    """Builds in .dev/build, and lets later commands find `pumice`, `python` and `import pumice`."""
    use_build_tools()
    python = python_with("nanobind", "numpy")
    cmake_build(BUILD, [target], "-DPUMICE_BUILD_PYTHON=ON", f"-DPython_EXECUTABLE={python}")
    prepend("PATH", python.parent)
    prepend("PATH", BUILD / "python/pumice/bin")
    prepend("PYTHONPATH", BUILD / "python")


def expose_libraries(prefix: Path, *names: str) -> None:
    """Puts only these on the library path; the prefix's other libraries would hide the system's."""
    folder = prefix / "exposed"
    folder.mkdir(exist_ok=True)
    for name in names:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(prefix / "lib" / name)
    prepend("LD_LIBRARY_PATH", folder)


def has_gpu() -> bool:
    listing = subprocess.run(["pumice", "devices", "--json"], capture_output=True, check=False)
    return listing.returncode == 0 and any(
        device["kind"] != "software" for device in json.loads(listing.stdout)
    )


def use_vulkan() -> None:
    """Supplies the loader and the validation layer, and lavapipe where there is no GPU. Needs `build`."""
    prefix = conda_prefix("vulkan", ["libvulkan-loader", "vulkan-validation-layers"])
    expose_libraries(prefix, "libvulkan.so.1", "libVkLayer_khronos_validation.so", "libstdc++.so.6")
    os.environ["VK_LAYER_PATH"] = str(prefix / "share/vulkan/explicit_layer.d")
    if not has_gpu():
        use_lavapipe()


def use_lavapipe() -> None:
    lavapipe = conda_prefix("lavapipe", ["mesa-lavapipe"])
    os.environ["VK_DRIVER_FILES"] = str(next(lavapipe.glob("share/vulkan/icd.d/lvp_icd*.json")))
    # Only at this width does lavapipe have cooperative matrices that work.
    os.environ["LP_NATIVE_VECTOR_WIDTH"] = "256"
