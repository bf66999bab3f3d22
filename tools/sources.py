"""Lists the project's C and C++ files and what they include."""

import re
from pathlib import Path

from tools.workspace import ROOT

CPP_FOLDERS = ("include", "src", "cli", "ep", "python", "examples", "bench", "tests")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def cpp_files() -> list[Path]:
    files = (file for folder in CPP_FOLDERS for file in (ROOT / folder).rglob("*"))
    return sorted(file for file in files if file.suffix in (".c", ".h", ".cpp", ".hpp"))


def tool_files() -> list[Path]:
    """Those that ./dev builds by itself. The library's rules on includes do not hold for them."""
    return sorted(file for file in (ROOT / "tools").rglob("*") if file.suffix in (".cpp", ".hpp"))


def included_names(file: Path) -> list[str]:
    return INCLUDE.findall(file.read_text())


def with_included_files(file: Path, search_path: list[Path]) -> set[Path]:
    """`file` and all that it includes from `search_path`, directly or not."""
    found, pending = {file}, [file]
    while pending:
        current = pending.pop()
        candidates = {
            (folder / name).resolve()
            for name in included_names(current)
            for folder in [current.parent, *search_path]
        }
        new = {candidate for candidate in candidates - found if candidate.is_file()}
        found |= new
        pending += new
    return found
