"""Builds, tests and packages Pumice. Each command installs what it needs into .dev."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from tools import platforms, sanitizers, swiftshader, tidy, workspace
from tools.other_gpus import command as other_gpus
from tools.platforms import building
from tools.sources import cpp_files, tool_files
from tools.workspace import BUILD, ROOT, python_with, run

DEMO_PACKAGES = ("onnx", "onnxruntime", "huggingface_hub", "tokenizers")
TEST_PACKAGES = (*DEMO_PACKAGES, "pytest", "pytest-xdist", "hypothesis")
# What bench/, examples/, pumice.ray and the command import. The examples that speak take their phonemes from
# piper.
IMPORTED_PACKAGES = ("pillow", "matplotlib", "ray[data]", "piper-tts", "jinja2", "soundfile", "soxr")
# Programs written for onnxruntime, which the tests run unchanged.
APPLICATIONS = ("rapidocr", "magika", "fastembed")


def prepare(target: str, packages: tuple[str, ...]) -> None:
    python_with(*packages)
    workspace.build(target)
    workspace.use_vulkan()


def demo(arguments: argparse.Namespace) -> None:
    prepare("pumice_python", DEMO_PACKAGES)
    run("python", "examples/demo.py", *arguments.rest)


def test(arguments: argparse.Namespace) -> None:
    if arguments.platform:
        platforms.named(arguments.platform).test(arguments.rest)
        return
    is_thorough = arguments.thorough or arguments.slow or bool(arguments.rest)
    prepare("all", (*TEST_PACKAGES, *IMPORTED_PACKAGES, *APPLICATIONS) if is_thorough else TEST_PACKAGES)
    os.environ["PUMICE_VALIDATE"] = "1"
    if not arguments.slow:
        os.environ["GALLIVM_PERF"] = "nopt"  # Most shaders run once, so lavapipe need not optimise them.
    if not arguments.rest:
        run("ctest", "--test-dir", BUILD, "--output-on-failure", "--parallel", str(workspace.CORES))
    if arguments.slow:
        os.environ["PUMICE_TORCH_PYTHON"] = str(workspace.python_with_torch())
        os.environ["PUMICE_OPTIMUM_PYTHON"] = str(workspace.python_with_optimum())
        os.environ["PUMICE_SWIFTSHADER"] = str(swiftshader.driver_file() or "")
    level = ["--slow"] if arguments.slow else ["--thorough"] if is_thorough else []
    parallel = ["--numprocesses", str(min(workspace.CORES, 8)), "--dist", "loadfile"]
    parallel.append("--no-loadscope-reorder")  # It would undo the order that starts the longest files first.
    run("python", "-m", "pytest", *level, *(arguments.rest or parallel))
    if arguments.rest or not is_thorough:
        return
    sanitizers.test_memory(with_sweeps=arguments.slow)
    if arguments.slow:
        run(BUILD / "tests/cpp/runtime_tests", "--gtest_brief=1", "--gtest_filter=*.Slowly*")
        sanitizers.test_threads()
        platforms.named("win_amd64").test([])  # pytest has tested the other systems.


def fuzz(arguments: argparse.Namespace) -> None:
    prepare("pumice_python", TEST_PACKAGES)
    sanitizers.fuzz(arguments.parser, arguments.rest)


def run_command(arguments: argparse.Namespace) -> None:
    prepare("pumice_python", (*TEST_PACKAGES, *IMPORTED_PACKAGES))
    os.execvp(arguments.program, [arguments.program, *arguments.words])


def export(arguments: argparse.Namespace) -> None:
    python = workspace.python_with_torch()
    os.execv(python, [python, ROOT / "bench/export.py", *arguments.rest])


def wheel(arguments: argparse.Namespace) -> None:
    platform, out = platforms.named(arguments.platform), arguments.out.resolve()
    building.wheel(platform, out, arguments.python)
    building.archive(platform, out)
    python = python_with("scikit-build-core")
    run(python, "-c", "import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])", out)


def clang_tool(name: str) -> Path:
    return workspace.clang_prefix() / "bin" / name


def lint(arguments: argparse.Namespace) -> None:
    files = [file.resolve() for file in arguments.files] or [*cpp_files(), *tool_files()]
    python = python_with(*TEST_PACKAGES, *IMPORTED_PACKAGES, "ruff", "mypy")
    workspace.build()  # clang-tidy needs the compile commands and the generated headers.
    commands: list[list[str | Path]] = [
        [python, "-m", "ruff", "format", "--check"],
        [python, "-m", "ruff", "check"],
        [python, "-m", "mypy"],
        [workspace.conda_prefix("actionlint", ["actionlint"]) / "bin/actionlint"],
        [clang_tool("clang-format"), "--dry-run", "--Werror", *files],
    ]
    results = [subprocess.run(command, cwd=ROOT, check=False).returncode == 0 for command in commands]
    if not all([*results, tidy.check(clang_tool("clang-tidy"), tidy.read_units(BUILD, files))]):
        sys.exit("dev: lint failed; `./dev format` mends what is only layout")


def format_sources(_arguments: argparse.Namespace) -> None:
    run(clang_tool("clang-format"), "-i", *cpp_files(), *tool_files())
    python = python_with("ruff")
    run(python, "-m", "ruff", "check", "--select=I", "--fix")
    run(python, "-m", "ruff", "format")
    write_operator_table()


def write_operator_table() -> None:
    """From the last build, if there is one."""
    program, page = BUILD / "python/pumice/bin/pumice", ROOT / "docs/operators.md"
    if program.exists():
        table = subprocess.run([program, "operators"], stdout=subprocess.PIPE, text=True, check=True).stdout
        page.write_text(re.sub(r"\| domain \| runs .*\n(\|.*\n)*", lambda _: table, page.read_text()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("demo", help="rank sentences with MiniLM", add_help=False)
    command.set_defaults(action=demo)

    command = commands.add_parser("test", help="run the tests; with further arguments, only pytest")
    command.add_argument(
        "--thorough", action="store_true", help="add packaging, other programs and sanitizers"
    )
    command.add_argument("--slow", action="store_true", help="add those, and the tests that take minutes")
    command.add_argument(
        "--platform", choices=platforms.TESTABLE, help="test another system's build, under its emulator"
    )
    command.set_defaults(action=test)

    command = commands.add_parser("fuzz", help="fuzz a parser; further arguments are libFuzzer's")
    command.add_argument("parser", choices=sanitizers.FUZZERS)
    command.set_defaults(action=fuzz)

    command = commands.add_parser("cross", help="check that the sources compile for another system")
    command.add_argument(
        "--platform", choices=platforms.MODULES, default="win_amd64", help="default: %(default)s"
    )
    command.set_defaults(
        action=lambda arguments: building.check_compiles(platforms.named(arguments.platform))
    )

    command = commands.add_parser(
        "other-gpus", help="compile with the drivers of AMD, Intel, Apple and phone GPUs, and judge the code"
    )
    other_gpus.add_arguments(command)
    command.set_defaults(action=other_gpus.main)

    command = commands.add_parser("run", help="run a program with this build, such as `pumice devices`")
    command.add_argument("program")
    command.add_argument("words", nargs=argparse.REMAINDER, metavar="argument")
    command.set_defaults(action=run_command)

    command = commands.add_parser("export", help="write benchmark models with PyTorch", add_help=False)
    command.set_defaults(action=export)

    command = commands.add_parser("wheel", help="build a wheel, an archive for C and C++, and an sdist")
    command.add_argument("--platform", choices=platforms.MODULES, help="default: this machine")
    command.add_argument("--out", type=Path, default=ROOT / "dist", metavar="FOLDER", help="default: dist")
    command.add_argument(
        "--python", default=workspace.PYTHON_VERSION, metavar="3.N", help="default: %(default)s"
    )
    command.set_defaults(action=wheel)

    command = commands.add_parser("lint", help="run ruff, mypy, actionlint, clang-format and clang-tidy")
    command.add_argument("files", nargs="*", type=Path, help="the C++ files to check; default: all")
    command.set_defaults(action=lint)

    command = commands.add_parser(
        "format", help="format all C++ and Python, and renew the docs' table of operators"
    )
    command.set_defaults(action=format_sources)

    arguments, rest = parser.parse_known_args()
    if rest and arguments.action not in (demo, test, fuzz, export):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.rest = rest
    return arguments


def main() -> None:
    arguments = parse_arguments()
    workspace.isolate()
    try:
        arguments.action(arguments)
    except subprocess.CalledProcessError as failure:
        sys.exit(f"dev: this failed: {' '.join(map(str, failure.cmd))}")
    except FileNotFoundError as failure:
        sys.exit(f"dev: {failure}")
