"""Runs clang-tidy, skipping each file that has passed before with the same headers, flags and checks."""

import hashlib
import json
import re
import shlex
import subprocess
import tempfile
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools import conda
from tools.sources import with_included_files
from tools.workspace import CACHE, CORES, ROOT

PASSED = CACHE / "clang-tidy"
# clang-tidy cannot read the compiler's precompiled headers, so it gets its own, which fit only one -O.
PRECOMPILED_HEADER_FLAG = re.compile(r"-O.|-Xclang|-include(-pch)?|-Winvalid-pch|-fpch-.*|.*/cmake_pch\..*")


@dataclass(frozen=True)
class Unit:
    file: Path
    flags: list[str]
    common_header: Path | None = None  # The list of headers that CMake precompiles for this file.

    def fingerprint(self) -> str:
        search_path = [Path(flag[2:]) for flag in self.flags if flag.startswith("-I")]
        files = [
            ROOT / ".clang-tidy",
            conda.PYPI_VERSIONS,
            *sorted(with_included_files(self.file, search_path)),
        ]
        parts = [str(conda.VERSIONS), *self.flags, *(f"{file}\0{file.read_text()}" for file in files)]
        return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def read_units(build: Path, files: Collection[Path]) -> list[Unit]:
    # These are built against the installed library, so the build has no command for them.
    standards = {".c": "-std=c99", ".cpp": "-std=c++20"}
    units = {
        file: Unit(file, [standards[file.suffix], f"-I{ROOT / 'include'}"])
        for file in (ROOT / "examples/installed").glob("*.c*")
    }
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = [word for word in words[1 : words.index("-o")] if not PRECOMPILED_HEADER_FLAG.fullmatch(word)]
        header = next((Path(word) for word in words if word.endswith("/cmake_pch.hxx")), None)
        units[Path(entry["file"])] = Unit(Path(entry["file"]), flags, header)
    return [unit for file, unit in units.items() if file in files]


def precompile(clang: Path, units: Collection[Unit], folder: Path) -> dict[Path, Path]:
    """Parsing is most of clang-tidy's time. Units that share a header have the same flags."""
    compiled: dict[Path, Path] = {}
    for header, unit in {unit.common_header: unit for unit in units if unit.common_header}.items():
        compiled[header] = folder / f"{len(compiled)}.pch"
        options = ["-xc++-header", "-w", "-fpch-instantiate-templates", *unit.flags]
        subprocess.run([clang, *options, header, "-o", compiled[header]], check=True)
    return compiled


def passes(clang_tidy: Path, unit: Unit, compiled_headers: Mapping[Path, Path]) -> bool:
    header = ["-include-pch", str(compiled_headers[unit.common_header])] if unit.common_header else []
    command = [str(clang_tidy), "--quiet", str(unit.file), "--", *unit.flags, *header]
    receipt = PASSED / unit.fingerprint()  # Of the text as it is before the check.
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    receipt.touch()
    return True


def check(clang_tidy: Path, build: Path, files: Collection[Path]) -> bool:
    PASSED.mkdir(parents=True, exist_ok=True)
    units = read_units(build, files)
    unchecked = [unit for unit in units if not (PASSED / unit.fingerprint()).exists()]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CORES) as pool:
        headers = precompile(clang_tidy.with_name("clang++-22"), unchecked, Path(folder))
        failures = list(pool.map(lambda unit: passes(clang_tidy, unit, headers), unchecked)).count(False)
    print(f"clang-tidy: {len(units) - failures} of {len(units)} files are clean")
    return failures == 0
