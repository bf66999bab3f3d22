"""Runs clang-tidy, skipping each file that has passed before with the same headers, flags and checks."""

import hashlib
import json
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tools import conda
from tools.sources import tool_files, with_included_files
from tools.workspace import CACHE, CORES, DEV, ROOT

PASSED = CACHE / "clang-tidy"
CONFIGURATION = ROOT / ".clang-tidy"
# clang-tidy cannot read the compiler's precompiled headers, and -O would only split the groups.
IGNORED_FLAG = re.compile(r"-O.|-Xclang|-include(-pch)?|-Winvalid-pch|-fpch-.*|.*/cmake_pch\..*")
# An #undef makes readability-duplicate-include forget the includes above it.
FILE_SEPARATOR = "\n#undef PUMICE_NEXT_FILE\n"


@dataclass(frozen=True)
class Unit:
    file: Path
    flags: list[str]

    @cached_property
    def receipt(self) -> Path:
        """Exists once the unit has passed. It is named once, so an edit during the check gets none."""
        search_path = [Path(flag[2:]) for flag in self.flags if flag.startswith("-I")]
        files = [
            CONFIGURATION,
            conda.PYPI_VERSIONS,
            *sorted(with_included_files(self.file, search_path)),
        ]
        parts = [str(conda.VERSIONS), *self.flags, *(f"{file}\0{file.read_text()}" for file in files)]
        return PASSED / hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def read_units(build: Path, files: Collection[Path]) -> list[Unit]:
    # These are built against the installed library, so the build has no command for them.
    standards = {".c": "-std=c99", ".cpp": "-std=c++20"}
    units = {
        file: Unit(file, [standards[file.suffix], f"-I{ROOT / 'include'}"])
        for file in (ROOT / "examples/installed").glob("*.c*")
    }
    # Nor has it for the tools. The Intel shim needs libdrm's headers, which only `./dev other-gpus` fetches.
    for file in tool_files():
        if file.suffix == ".cpp" and file.name != "intel_shim.cpp":
            units[file] = Unit(file, [standards[".cpp"], "-idirafter", str(DEV / "libraries/include")])
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = [word for word in words[1 : words.index("-o")] if not IGNORED_FLAG.fullmatch(word)]
        units[Path(entry["file"])] = Unit(Path(entry["file"]), flags)
    return [unit for file, unit in units.items() if file in files]


def grouped(units: Iterable[Unit]) -> list[list[Unit]]:
    """By folder and flags, the largest group first."""
    groups = defaultdict(list)
    for unit in units:
        groups[(unit.file.parent, *unit.flags)].append(unit)
    return sorted(groups.values(), key=len, reverse=True)


def findings(clang_tidy: Path, file: Path, flags: Sequence[str]) -> str | None:
    command = [str(clang_tidy), "--quiet", f"--config-file={CONFIGURATION}", str(file), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if result.returncode == 0 else result.stdout or result.stderr


def pass_together(clang_tidy: Path, group: Sequence[Unit]) -> None:
    """Joined, the files parse their headers once. They are not #included: some checks would skip them."""
    first = group[0]
    with tempfile.TemporaryDirectory() as folder:
        joined = Path(folder, first.file.name)
        joined.write_text(FILE_SEPARATOR.join(unit.file.read_text() for unit in group))
        if findings(clang_tidy, joined, ["-iquote", str(first.file.parent), *first.flags]) is None:
            for unit in group:
                unit.receipt.touch()


def pass_alone(clang_tidy: Path, unit: Unit) -> None:
    found = findings(clang_tidy, unit.file, unit.flags)
    if found is None:
        unit.receipt.touch()
    else:
        print(found, end="", flush=True)


def unproven(units: Iterable[Unit]) -> list[Unit]:
    return [unit for unit in units if not unit.receipt.exists()]


def check(clang_tidy: Path, units: Sequence[Unit]) -> bool:
    """Only a file's own check can fail it: what a group finds may come from joining the files."""
    PASSED.mkdir(parents=True, exist_ok=True)
    groups = [group for group in grouped(unproven(units)) if len(group) > 1]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda group: pass_together(clang_tidy, group), groups))
        list(pool.map(lambda unit: pass_alone(clang_tidy, unit), unproven(units)))
    failures = len(unproven(units))
    print(f"clang-tidy: {len(units) - failures} of {len(units)} files are clean")
    return failures == 0
