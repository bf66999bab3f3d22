"""The cache of clang-tidy's results must notice every change that could alter one."""

from tools.tidy import Unit


def test_fingerprint_follows_flags_and_headers(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "main.cpp").write_text('#include "near.hpp"\n#include <vector>\n')
    (tmp_path / "near.hpp").write_text("#include <far.hpp>\n")
    (tmp_path / "src/far.hpp").write_text('#include "../near.hpp"\n')
    unit = Unit(tmp_path / "main.cpp", [f"-I{tmp_path / 'src'}"])
    original = unit.fingerprint()

    (tmp_path / "src/unrelated.hpp").write_text("int x;\n")
    assert unit.fingerprint() == original
    assert Unit(unit.file, [*unit.flags, "-DX"]).fingerprint() != original
    (tmp_path / "src/far.hpp").write_text("int y;\n")
    assert unit.fingerprint() != original
