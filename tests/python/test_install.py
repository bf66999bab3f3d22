"""pip installs a package that stands alone, fetching by itself the libraries that the build needs."""

import os
import subprocess
import venv

import pytest

from common import ROOT, TWO_BY_TWO

pytestmark = pytest.mark.slow

PROGRAM = """
import sys, numpy, pumice
x = numpy.ones((1, 3), "float32")
print(pumice.InferenceSession(sys.argv[1]).run(["sum"], {"a": x, "b": x})[0].tolist())
print(*{line.split()[-1] for line in open("/proc/self/maps") if "glslang" in line}, sep="\\n")
"""


@pytest.mark.parametrize("source", [str(ROOT), f"git+{ROOT.as_uri()}"], ids=["checkout", "git URL"])
def test_pip_install(tmp_path, source):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CMAKE_PREFIX_PATH")
    }
    environment["PUMICE_CACHE_DIR"] = str(tmp_path / "shaders")

    def run(program, *words):
        command = [tmp_path / "venv/bin" / program, *words]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    venv.create(tmp_path / "venv", with_pip=True, symlinks=True)
    run("pip", "install", source)
    (tmp_path / "two.onnx").write_bytes(TWO_BY_TWO)
    result, *libraries = run("python", "-c", PROGRAM, "two.onnx").splitlines()
    assert result == "[[2.0, 2.0, 2.0]]"
    (package,) = tmp_path.glob("venv/lib/python3.[0-9][0-9]/site-packages/pumice")
    assert all(library.startswith(f"{package}/lib/libpumice-") for library in libraries if library)
    assert {"py.typed", "_core.pyi"} <= {file.name for file in package.iterdir()}
    assert "median" in run("pumice", "bench", "two.onnx")
