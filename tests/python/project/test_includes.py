"""Includes point down the layers of CMakeLists.txt, Vulkan stays in its own, and imports form no circle."""

import ast
import graphlib
import re

from common import ROOT
from tools.sources import cpp_files, included_names, with_included_files


def allowed_layers():
    allowed = {}
    for words in re.findall(r"^pumice_layer\((.*)\)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE):
        name, *lower = words.split()
        allowed[name] = {name}.union(*(allowed[each] for each in lower))
    return allowed


def includes():
    """Every (file, included name), with the file's path relative to the root."""
    return [
        (file.relative_to(ROOT).as_posix(), name) for file in cpp_files() for name in included_names(file)
    ]


def test_every_source_folder_is_a_layer():
    assert {folder.name for folder in (ROOT / "src").iterdir()} == set(allowed_layers())


def test_layers_include_only_lower_ones():
    allowed = allowed_layers()
    edges = set()
    for file, name in includes():
        layer = "vk" if name.startswith("pumice/vk") else name.split("/")[0]
        if file.startswith("src/") and layer in allowed:
            edges.add((file, file.split("/")[1], layer))
    assert any(own != layer for _, own, layer in edges)
    assert [(file, layer) for file, own, layer in edges if layer not in allowed[own]] == []


def test_the_python_package_has_no_import_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    files = {file.stem: file for file in (ROOT / "python/pumice").glob("*.py")}
    imports = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_bytes())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            origin = ["pumice"] * getattr(node, "level", 0) + [getattr(node, "module", None)]
            for alias in node.names:
                package, module, *_ = [*".".join(filter(None, [*origin, alias.name])).split("."), "__init__"]
                if package == "pumice" and module != "_core":
                    imports[name].add(module if module in files else "__init__")
    assert "_engine" in imports["_session"]
    graphlib.TopologicalSorter(imports).prepare()


def test_no_include_climbs_out_of_its_folder():
    assert [(file, name) for file, name in includes() if ".." in name] == []


def test_public_headers_include_only_public_and_standard_ones():
    names = {name for file, name in includes() if file.startswith("include/")}
    assert "pumice/error.hpp" in names
    assert [name for name in names if "." in name and not name.startswith(("pumice/", "std"))] == []


def test_only_the_vulkan_layer_includes_vulkan():
    def includes_vulkan(file):
        reached = with_included_files(file, [ROOT / "src", ROOT / "tests/cpp"])
        return any(
            re.search(r"^(vulkan|vma)/|vk_mem_alloc", name)
            for each in reached
            for name in included_names(each)
        )

    users = {file.relative_to(ROOT).as_posix() for file in cpp_files() if includes_vulkan(file)}
    assert any(file.startswith("src/vk/") for file in users)
    allowed = (
        "src/vk/",
        "tests/cpp/vk/",
        "tests/cpp/runtime/faults_test.cpp",
        "tests/cpp/runtime/interop_test.cpp",
        "tests/cpp/runtime/pool_test.cpp",
        "tests/cpp/runtime/self_checks_test.cpp",
        "tests/cpp/runtime/spills_test.cpp",
        "tests/cpp/runtime/submission_test.cpp",
        "bench/vk",
    )
    assert [file for file in users if not file.startswith(allowed)] == []


def test_only_the_system_layer_operates_on_files():
    """support/os_files.hpp says why. On Linux a call of std::filesystem would pass every other test."""
    direct = re.compile(
        r"\b(fs|filesystem)::(?!path\b)\w+|\bfopen\(|\b[io]?fstream(\s+\w+)?[({]"
        r"|(path_?|filename\(\)|extension\(\)|stem\(\))\.string\(\)"
    )
    found = [
        (file.name, match.group())
        for file in cpp_files()
        if file.relative_to(ROOT).parts[0] in ("src", "cli", "ep", "python")
        and not file.name.startswith("os_")
        for match in direct.finditer(file.read_text(encoding="utf-8"))
    ]
    assert found == []
