"""What people install: the wheel, the sources through pip, and the library through CMake."""

import ctypes
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from common import ROOT, TWO_BY_TWO, assert_close, hub_file, output_of, run_onnxruntime, run_program
from kernel_forms import assert_builds_every_kernel_form
from tools import workspace

pytestmark = [pytest.mark.thorough, pytest.mark.early]

TOKENS = [101, 7592, 2088, 102]
# Of this checkout, only the Vulkan driver stays within reach.
OUTSIDE = dict.fromkeys(
    ["PYTHONPATH", "CMAKE_PREFIX_PATH", "CC", "CXX", "PUMICE_DOWNLOADS", "PUMICE_VALIDATE"]
)
EMBED = """
import sys, pumice
tokens = [int(word) for word in sys.argv[2:]]
feeds = {"input_ids": [tokens], "attention_mask": [[1] * len(tokens)], "token_type_ids": [[0] * len(tokens)]}
print(*pumice.InferenceSession(sys.argv[1]).run(None, feeds)[0].ravel())
assert "site-packages/pumice/libpumice_engine.so" in open("/proc/self/maps").read()
"""
THROUGH_THE_PLUGIN = """
import onnxruntime as ort, pumice.ep
ort.register_execution_provider_library("pumice", pumice.ep.get_library_path())
options = ort.SessionOptions()
devices = [d for d in ort.get_ep_devices() if d.ep_name in pumice.ep.get_ep_names()]
options.add_provider_for_devices(devices, {})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
plugged = ort.InferenceSession(sys.argv[1], options)
print"""


@pytest.fixture(scope="module")
def assert_embeds(tmp_path_factory):
    """Runs a program on MiniLM and the tokens, and holds what it prints against ONNX Runtime."""
    model, ids = hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), np.array([TOKENS])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    expected = run_onnxruntime(model, feeds)[0].ravel()

    def check(*command):
        folder = tmp_path_factory.mktemp("run")  # With no shaders in the cache, glslang has to work.
        output = output_of(*command, model, *TOKENS, cwd=folder, PUMICE_CACHE_DIR=folder, **OUTSIDE)
        assert_close(np.array(output.split(), np.float32), expected, 1e-4)

    return check


def build_distributions(folder, *options):
    output_of(sys.executable, ROOT / "dev", "wheel", "--out", folder, *options)
    patterns = {"wheel": "*.whl", "archive": "*-linux_*.tar.gz", "sdist": "*[0-9].[0-9].tar.gz"}
    return {kind: next(folder.glob(pattern)) for kind, pattern in patterns.items()}


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    return build_distributions(tmp_path_factory.mktemp("dist"))


def installed_in_new_environment(folder, source, python=sys.executable, *options):
    output_of(python, "-m", "venv", *options, folder / "venv", **OUTSIDE)
    # Only the system's programs, so that the build has to get CMake and the libraries by itself.
    launchers = {f"CMAKE_{language}_COMPILER_LAUNCHER": shutil.which("ccache") for language in ("C", "CXX")}
    bare = OUTSIDE | launchers | {"PATH": os.defpath}
    output_of(folder / "venv/bin/pip", "install", "--no-compile", source, cwd=folder, **bare)
    return folder / "venv/bin/python"


@pytest.fixture(scope="module")
def package(distributions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    shutil.unpack_archive(distributions["wheel"], folder, "zip")
    (folder / "pumice/bin/pumice").chmod(0o755)
    return folder / "pumice"


def test_the_wheel_is_small_and_complete(distributions):
    wheel = distributions["wheel"]
    assert "-cp312-abi3-manylinux_2_28_" in wheel.name
    assert wheel.stat().st_size < 8 * 2**20
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        (metadata,) = (
            archive.read(name).decode() for name in names if re.match(r"pumice-[^/]*/METADATA", name)
        )
    assert {"pumice/py.typed", "pumice/_core.pyi"} <= set(names)
    assert re.findall(r"^Requires-Dist: (\w+)[^;\n]*$", metadata, re.MULTILINE) == ["numpy"]
    assert set(re.findall(r"dist-info/licenses/([^/\n]+)/.", "\n".join(names))) == {
        *("abseil", "cli11", "fast_float", "fmt", "glslang", "libstdc++", "nanobind", "nlohmann_json"),
        *("onnxruntime", "re2", "robin-map", "utf8proc", "vulkan-headers", "vulkan-memory-allocator"),
        *("spirv-headers", "xxhash", "zlib"),
    }


def test_the_wheel_runs_in_a_new_environment(distributions, assert_embeds, tmp_path):
    python = installed_in_new_environment(tmp_path, distributions["wheel"])
    assert_embeds(python, "-c", EMBED)
    assert '"subgroup_size"' in output_of(python.with_name("pumice"), "devices", "--json", **OUTSIDE)
    (tmp_path / "app.py").write_text(EMBED.replace("sys, pumice", "sys, onnxruntime as pumice"))
    assert_embeds(python, "-m", "pumice.as_onnxruntime", tmp_path / "app.py")


def test_the_wheel_holds_the_engine_once(package):
    binaries = [file for file in package.rglob("*") if file.is_file() and file.read_bytes()[:4] == b"\x7fELF"]
    users = {"_core.abi3.so", "libonnxruntime_ep_pumice.so", "pumice"}
    assert {file.name for file in binaries} == {"libpumice_engine.so", *users}
    assert [file.name for file in binaries if b"gl_WorkGroupID" in file.read_bytes()] == [
        "libpumice_engine.so"
    ]
    for file in binaries:
        assert_needs_nothing_of_the_checkout(file)


def test_no_symbol_of_the_wheel_can_meet_one_of_another_library(package):
    assert exported_by(package / "_core.abi3.so") == ["PyInit__core"]
    assert exported_by(package / "libonnxruntime_ep_pumice.so") == ["CreateEpFactories", "ReleaseEpFactory"]
    # The version keeps them apart from those of a libpumice that the process has loaded too.
    ours = re.compile(r"(pumice_|_Z(NK?|T[ISV]N)6pumice).*@@PUMICE_PYTHON")
    assert [name for name in exported_by(package / "libpumice_engine.so") if not ours.fullmatch(name)] == []


def test_the_wheel_builds_every_kernel_form(package, tmp_path):
    assert_builds_every_kernel_form([package / "bin/pumice"], tmp_path)


def test_errors_cross_between_the_wheels_two_runtimes(package, tmp_path):
    """The extension and the engine each have their own libstdc++, which only the wheel shows."""
    tests = [
        ROOT / "tests/python/api" / name
        for name in ("test_errors.py", "test_processes.py", "test_session_pool.py")
    ]
    output_of(sys.executable, "-m", "pytest", *tests, cwd=ROOT, PYTHONPATH=package.parent)


def test_the_wheel_runs_on_the_oldest_c_library(package, tmp_path):
    (loader,) = workspace.DEV.glob("libraries/*/sysroot/lib64/ld-2.28.so")
    shutil.copy(workspace.DEV / "libraries/lib/libgcc_s.so.1", tmp_path)
    (tmp_path / "two.onnx").write_bytes(TWO_BY_TWO)
    old_system = [loader, "--inhibit-cache", "--library-path", f"{loader.parent}:{tmp_path}"]
    command = [package / "bin/pumice", "run", tmp_path / "two.onnx", "--device", "reference"]
    assert "float32" in output_of(*old_system, *command)


def assert_loads_beside(modules, python, assert_embeds):
    for order in ([*modules, "pumice"], ["pumice", *modules]):
        assert_embeds(python, "-c", f"import {', '.join(order)}" + EMBED)


def test_the_wheel_loads_beside_onnx_and_onnxruntime(distributions, assert_embeds, tmp_path):
    python = installed_in_new_environment(
        tmp_path, distributions["wheel"], sys.executable, "--system-site-packages"
    )
    assert_loads_beside(["onnx", "onnxruntime"], python, assert_embeds)
    assert_embeds(
        python,
        "-c",
        EMBED.replace("pumice.InferenceSession(sys.argv[1])", "plugged").replace(
            "\nprint", THROUGH_THE_PLUGIN
        ),
    )
    # PyTorch puts its libstdc++ before all others in this way.
    assert_embeds(python, "-c", f"import ctypes; ctypes.CDLL('libstdc++.so.6', {ctypes.RTLD_GLOBAL})" + EMBED)


@pytest.mark.slow
def test_torch_finds_the_backend_in_the_wheel(distributions, assert_embeds, tmp_path):
    base = os.environ["PUMICE_TORCH_PYTHON"]
    python = installed_in_new_environment(tmp_path, distributions["wheel"], base, "--system-site-packages")
    assert_loads_beside(["torch", "onnx", "onnxruntime"], python, assert_embeds)
    tests = ROOT / "tests/python/integrations/torch_compile.py"
    output_of(python, "-m", "pytest", "--noconftest", tests, **OUTSIDE)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "built_for"), [("3.10", "3.10"), ("3.11", "3.11"), ("3.14", "3.12")])
def test_other_versions_of_python(version, built_for, assert_embeds, tmp_path):
    wheel = build_distributions(tmp_path / "dist", "--python", built_for)["wheel"]
    workspace.python_with("pip", version=version)
    python = installed_in_new_environment(tmp_path, wheel, workspace.DEV / f"python-{version}/bin/python")
    assert_embeds(python, "-c", "import pumice.as_onnxruntime as it; it.install()" + EMBED)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sdist", "git URL"])
def test_pip_builds_the_sources(kind, distributions, assert_embeds, tmp_path):
    source = distributions["sdist"] if kind == "sdist" else f"git+{ROOT.as_uri()}"
    assert_embeds(installed_in_new_environment(tmp_path, source), "-c", EMBED)


@pytest.fixture(scope="module")
def prefix(distributions, tmp_path_factory):
    """The archive for C and C++: an installed tree that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    shutil.unpack_archive(distributions["archive"], folder, filter="tar")
    return next(folder.iterdir())


def compiler(name):
    """The system's own, as a user would have; or else the pinned one."""
    return shutil.which(name) or os.environ["CXX"].removesuffix("c++") + name


def test_a_cpp_program_finds_the_package(prefix, assert_embeds, tmp_path):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler('c++')}", "-GNinja"]
    output_of("cmake", "-S", ROOT / "examples/installed", "-B", tmp_path, *options, **OUTSIDE)
    output_of("cmake", "--build", tmp_path)
    assert_embeds(tmp_path / "embed")
    refused = run_program(tmp_path / "embed", "absent.onnx", 1)
    assert (refused.returncode, "absent.onnx" in refused.stderr) == (1, True)


def test_a_c_program_builds_with_pkg_config(prefix, assert_embeds, tmp_path):
    (found,) = prefix.glob("*/pkgconfig")
    flags = output_of("pkg-config", "--cflags", "--libs", "pumice", PKG_CONFIG_PATH=found).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Werror", f"-Wl,-rpath,{found.parent}"]
    output_of(compiler("gcc"), ROOT / "examples/installed/embed.c", *strict, *flags, "-o", tmp_path / "embed")
    assert_embeds(tmp_path / "embed")


def binutil(name, *words):
    return output_of(os.environ["CXX"].removesuffix("c++") + name, *words)


def assert_needs_nothing_of_the_checkout(binary):
    assert str(ROOT) not in binutil("readelf", "--dynamic", binary)


def test_the_installed_tree_needs_nothing_of_the_checkout(prefix):
    assert "subgroup" in output_of(prefix / "bin/pumice", "devices")
    for pattern in ("bin/pumice", "*/libpumice.so", "*/libonnxruntime_ep_pumice.so"):
        assert_needs_nothing_of_the_checkout(*prefix.glob(pattern))
    assert "Khronos" in (prefix / "share/doc/pumice/licenses/glslang/LICENSE.txt").read_text()


def exported_by(library, *options):
    lines = binutil("nm", "--dynamic", "--defined-only", *options, library).splitlines()
    return [name for _, kind, name in (line.split(" ", 2) for line in lines) if kind != "A"]


def test_the_library_exports_its_two_apis_and_nothing_else(prefix):
    headers = "".join(file.read_text() for file in Path(prefix, "include/pumice").iterdir())
    declaring = ("src/runtime/internal_api.hpp", "cli/launcher.c", "ep/launcher.c")
    internal = "".join((ROOT / name).read_text() for name in declaring)
    exports = exported_by(*prefix.glob("*/libpumice.so"), "--demangle", "--without-symbol-versions")
    scoped = {
        re.sub(r"^(typeinfo( name)?|vtable) for |(\[abi|\(|::operator).*", "", name) for name in exports
    }
    parts = {part.lstrip("~") for name in scoped for part in name.split("::")}
    assert [
        name
        for name in scoped
        if not re.match(r"pumice(_|::)", name) or re.search("detail|(?<!Run)State", name)
    ] == []
    assert parts - set(re.findall(r"\w+", headers + internal)) == set()

    functions = re.findall(
        r"^(?!template|inline|consteval|typedef|using)\w[^(=\n]* (\w+)\(", headers, re.MULTILINE
    )
    classes = re.findall(r"^class (?:PUMICE_API )?(\w+).*\{", headers, re.MULTILINE)
    assert len(functions) > 30
    assert {*functions, *classes} - parts == set()
