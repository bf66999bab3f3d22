"""Runs clang-tidy, skipping each file that has passed before with the same headers, flags and checks."""

import hashlib
import json
import re
import shlex
import subprocess
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools import conda
from tools.sources import with_included_files
from tools.workspace import CACHE, CORES, ROOT

PASSED = CACHE / "clang-tidy"
# clang-tidy cannot read the compiler's precompiled headers, and without them it finds missing includes.
PRECOMPILED_HEADER_FLAG = re.compile(r"-Xclang|-include(-pch)?|-Winvalid-pch|-fpch-.*|.*/cmake_pch\..*")


@dataclass(frozen=True)
class Unit:
    file: Path
    flags: list[str]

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
        file: [standards[file.suffix], f"-I{ROOT / 'include'}"]
        for file in (ROOT / "examples/installed").glob("*.c*")
    }
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = words[1 : words.index("-o")]
        units[Path(entry["file"])] = [flag for flag in flags if not PRECOMPILED_HEADER_FLAG.fullmatch(flag)]
    return [Unit(file, flags) for file, flags in units.items() if file in files]


def passes(clang_tidy: Path, unit: Unit) -> bool:
    receipt = PASSED / unit.fingerprint()
    if receipt.exists():
        return True
    command = [str(clang_tidy), "--quiet", str(unit.file), "--", *unit.flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    receipt.touch()
    return True


def check(clang_tidy: Path, build: Path, files: Collection[Path]) -> bool:
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(CORES) as pool:
        results = list(pool.map(lambda unit: passes(clang_tidy, unit), read_units(build, files)))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return all(results)
