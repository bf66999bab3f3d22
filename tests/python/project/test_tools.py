"""Neither the cache of clang-tidy's results nor checking files together may hide a finding."""

import pytest

from tools import tidy
from tools.tidy import Unit

# Stands in for clang-tidy, which the quick tests do not install. It logs each file that it is given.
CHECKER = """#!/bin/sh
echo "$3" >> "$0.log"
if grep -H faulty "$3"; then exit 1; fi
[ -z "$(grep '^int' "$3" | sort | uniq -d)" ]
"""


def test_receipt_follows_flags_and_headers(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "main.cpp").write_text('#include "near.hpp"\n#include <vector>\n')
    (tmp_path / "near.hpp").write_text("#include <far.hpp>\n")
    (tmp_path / "src/far.hpp").write_text('#include "../near.hpp"\n')

    def receipt(*flags):
        return Unit(tmp_path / "main.cpp", [f"-I{tmp_path / 'src'}", *flags]).receipt

    original = receipt()
    (tmp_path / "src/unrelated.hpp").write_text("int x;\n")
    assert receipt() == original
    assert receipt("-DX") != original
    (tmp_path / "src/far.hpp").write_text("int y;\n")
    assert receipt() != original


@pytest.fixture
def check(tmp_path, monkeypatch):
    """A function from the texts of files to whether all passed, and how many runs that took."""
    monkeypatch.setattr(tidy, "PASSED", tmp_path / "passed")
    checker, log = tmp_path / "checker", tmp_path / "checker.log"
    checker.write_text(CHECKER)
    checker.chmod(0o755)

    def check_texts(*texts):
        log.write_text("")
        units = [Unit(tmp_path / f"{index}.cpp", []) for index in range(len(texts))]
        for unit, text in zip(units, texts, strict=True):
            unit.file.write_text(text)
        return tidy.check(checker, units), len(log.read_text().splitlines())

    return check_texts


def test_clean_files_are_checked_together_and_once(check):
    assert check("int a;", "int b;", "int c;") == (True, 1)
    assert check("int a;", "int b;", "int c;") == (True, 0)


def test_a_finding_names_its_own_file_until_it_is_mended(check, tmp_path, capsys):
    assert check("int a;", "int faulty;") == (False, 3)
    assert f"{tmp_path / '1.cpp'}:int faulty;" in capsys.readouterr().out
    assert check("int a;", "int faulty;") == (False, 1)
    assert check("int a;", "int b;") == (True, 1)


def test_files_that_clash_only_when_joined_pass(check):
    assert check("int a;", "int a;") == (True, 3)
