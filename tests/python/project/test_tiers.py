"""Which tests each tier runs, and in what order: this project's settings, on a few small files."""

import shutil
import sys

import pytest

from common import ROOT, output_of

FILES = {
    "a_mixed": """
def test_quick(): pass
@pytest.mark.thorough
def test_thorough(): pass
@pytest.mark.slow
def test_slow(): pass
""",
    "b_thorough": """
import optional_package
pytestmark = pytest.mark.thorough
def test_thorough_file(): pass
@pytest.mark.slow
def test_slow_in_thorough_file(): pass
""",
    "c_slow": """
import optional_package
pytestmark = pytest.mark.slow
def test_slow_file(): pass
""",
    "d_long": """
import optional_package
pytestmark = [
    pytest.mark.early,
    pytest.mark.thorough,
]
def test_early(): pass
""",
}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tests/python/subject").mkdir(parents=True)
    for name in ("pyproject.toml", "tests/python/conftest.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    for name, text in FILES.items():
        (tmp_path / f"tests/python/subject/test_{name}.py").write_text("import pytest" + text)
    return tmp_path


def collected(project, *words):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *words]
    listing = output_of(*command, cwd=project, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, PYTEST_ADDOPTS=None)
    return " ".join(line.partition("::test_")[2] for line in listing.splitlines() if "::" in line)


@pytest.mark.parametrize("words", [[], ["tests/python/subject"]], ids=["all", "folder"])
def test_the_quick_tier_does_not_import_the_files_of_the_others(project, words):
    assert collected(project, *words) == "quick"


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("--thorough", "early quick thorough thorough_file"),
        ("--slow", "early quick thorough slow thorough_file slow_in_thorough_file slow_file"),
        ("tests/python/subject/test_b_thorough.py", "thorough_file"),
    ],
    ids=["thorough", "slow", "named"],
)
def test_a_flag_or_a_name_adds_tests(project, word, expected):
    (project / "optional_package.py").touch()
    assert collected(project, word) == expected
