"""pumice.as_onnxruntime, with small programs and with real libraries."""

import json
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import pumice
from common import (
    IS_WINDOWS,
    NEARLY_ONE,
    ROOT,
    TWO_BY_TWO,
    hub_file,
    not_on_windows,
    output_of,
    run_program,
    shared_path,
    without_driver,
)
from refused_models import LACKING, write_ort_file

pytestmark = [pytest.mark.thorough, pytest.mark.early]

AS_ONNXRUNTIME = (sys.executable, "-m", "pumice.as_onnxruntime")
APPLICATIONS = ROOT / "tests/python/integrations/applications.py"


@pytest.fixture(autouse=True)
def gpu(request, monkeypatch):
    """The stand-in uses a software driver only if it is named."""
    if request.node.name != "test_a_program_without_a_driver_warns_once":
        name = pumice.InferenceSession(TWO_BY_TWO).device_name()
        monkeypatch.setenv("PUMICE_DEVICE", name)
        return name


@pytest.fixture
def app(tmp_path):
    """Writes app.py, with a model beside it."""

    def write(source):
        (tmp_path / "model.onnx").write_bytes(NEARLY_ONE)
        (tmp_path / "app.py").write_text(textwrap.dedent(source))
        return tmp_path / "app.py"

    return write


def test_a_script_runs_as_under_python(app, tmp_path):
    (tmp_path / "library.py").write_text("import onnxruntime as ort")
    script = app(
        """
        import sys, library, pumice
        print(__name__, sys.argv[1:], issubclass(library.ort.InferenceSession, pumice.InferenceSession))
        sys.exit(7)
        """
    )
    for words, folder in (([script], None), (["-m", "app"], tmp_path)):
        result = run_program(*AS_ONNXRUNTIME, *words, "--help", "two words", cwd=folder)
        assert (result.returncode, result.stdout) == (7, "__main__ ['--help', 'two words'] True\n")
    result = run_program(*AS_ONNXRUNTIME, tmp_path / "absent.py")
    assert (result.returncode, "absent.py" in result.stderr, "usage" in result.stderr) == (2, True, True)


@pytest.mark.parametrize(("precision", "expected"), [(None, "1.0001"), ("fp16", "1.0")])
def test_the_precision_reaches_the_program_and_its_workers(app, tmp_path, precision, expected):
    script = app(
        """
        import multiprocessing, numpy, onnxruntime

        def work():
            session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
            (y,) = session.run(None, {'x': numpy.eye(16, dtype='f')})
            return f"{y[0, 0]!s} {session.get_providers()[0]}"

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(work(), pool.apply(work))
        """
    )
    output = output_of(*AS_ONNXRUNTIME, script, cwd=tmp_path, PUMICE_PRECISION=precision)
    assert output.split() == [expected, "PumiceExecutionProvider"] * 2


def test_the_function_gives_what_programs_look_for(app, tmp_path):
    script = app(
        """
        import importlib.metadata, importlib.util, sys
        import pumice.as_onnxruntime
        pumice.as_onnxruntime.install()
        pumice.as_onnxruntime.install()
        import onnxruntime, onnxruntime.backend
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf, NoSuchFile, NotImplemented
        assert (InvalidProtobuf, NoSuchFile) == (pumice.InvalidProtobuf, pumice.NoSuchFile)
        collection = onnxruntime.capi.onnxruntime_inference_collection
        assert collection.InferenceSession is onnxruntime.InferenceSession
        assert importlib.util.find_spec("onnxruntime")
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__ == "1.24.2"
        if sys.platform == "win32":
            assert not __import__("ctypes").windll.kernel32.GetModuleHandleW("onnxruntime_pybind11_state.pyd")
        elif sys.platform == "linux":
            assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()

        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        quantize_dynamic("model.onnx", "small.onnx")
        print(onnxruntime.InferenceSession("small.onnx").run(None, {"x": [[1] * 16] * 16})[0][0, 0].round())
        """
    )
    assert output_of(sys.executable, "-Werror::UserWarning", script, cwd=tmp_path) == "16.0\n"


def test_a_late_call_warns_and_leaves_the_real_package_working(app, tmp_path):
    script = app(
        """
        import onnxruntime as real, pumice.as_onnxruntime
        pumice.as_onnxruntime.install()
        import onnxruntime as ours
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        sessions = [each.InferenceSession("model.onnx") for each in (real, ours)]
        sessions.append(ours.InferenceSession("lacking.onnx"))
        print(real.__version__, *(session.get_providers()[0] for session in sessions))
        """
    )
    (tmp_path / "lacking.onnx").write_bytes(LACKING)
    result = run_program(sys.executable, script, cwd=tmp_path)
    assert result.stdout.split() == [
        onnxruntime.__version__,
        "CPUExecutionProvider",
        *["PumiceExecutionProvider"] * 2,
    ]
    assert "imported before" in result.stderr


INVERT = """
import sys, onnxruntime
for model in sys.argv[1:]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    print(session.run(None, {"x": [[-2, 1], [0, 4]]})[0][0].tolist(), session.get_providers()[0])
"""
INVERTED = "[-0.5, 0.125]"


def warnings_in(result):
    assert result.returncode == 0, result.stderr
    return re.findall(r"^.*Warning: (.*)", result.stderr, re.MULTILINE)


@pytest.fixture
def inverting(app, tmp_path):
    """Runs a program on the models that are named."""
    script = app(INVERT)
    (tmp_path / "lacking.onnx").write_bytes(LACKING)
    write_ort_file(LACKING, tmp_path / "lacking.ort")
    return lambda *models, **variables: run_program(
        *AS_ONNXRUNTIME, script, *models, cwd=tmp_path, **variables
    )


@pytest.mark.parametrize("model", ["lacking.onnx", "lacking.ort"])
def test_a_program_with_a_model_that_pumice_refuses_warns_once(inverting, gpu, model):
    result = inverting(model, PUMICE_REPORT=1)
    (warning,) = warnings_in(result)
    assert (model in warning, "Inverse 'invert'" in warning) == (True, True)
    assert result.stdout == f"{INVERTED} PumiceExecutionProvider\n"
    assert f"{model} in onnxruntime with 2 of 3 nodes on {gpu}, precision model: 1 run in" in result.stderr


RUN_TWICE = """
import numpy, onnxruntime
for _ in range(2):
    session = onnxruntime.InferenceSession("model.onnx")
    print(session.run(None, {"x": numpy.eye(16, dtype="f")})[0][0, 0].round(), session.device_name())
try:
    onnxruntime.InferenceSession(b"damaged")
except onnxruntime.capi.onnxruntime_pybind11_state.InvalidProtobuf:
    print([each.ep_name for each in onnxruntime.get_ep_devices()][-1])
"""


def test_a_program_without_a_driver_warns_once(app, tmp_path):
    variables = {"cwd": tmp_path, "PUMICE_DEVICE": None, **without_driver()}
    result = run_program(*AS_ONNXRUNTIME, app(RUN_TWICE), PYTHONWARNINGS="always::UserWarning", **variables)
    (warning,) = warnings_in(result)
    assert "no usable GPU" in warning
    assert result.stdout == "1.0 CPU\n1.0 CPU\nCPUExecutionProvider\n"
    assert "DeviceError" in run_program(*AS_ONNXRUNTIME, "app.py", PUMICE_FALLBACK=0, **variables).stderr


def test_a_software_driver_is_used_only_if_it_is_named(app, gpu, tmp_path):
    if "llvmpipe" not in gpu:
        pytest.skip("this machine has a GPU")
    result = run_program(*AS_ONNXRUNTIME, app(RUN_TWICE), cwd=tmp_path, PUMICE_DEVICE=None)
    (warning,) = warnings_in(result)
    assert (f"software driver {gpu}" in warning, "is used" in result.stderr) == (True, False)
    assert result.stdout.startswith("1.0 CPU\n1.0 CPU\n")
    result = run_program(*AS_ONNXRUNTIME, "app.py", cwd=tmp_path, PUMICE_DEVICE=None, PUMICE_FALLBACK=0)
    assert (warnings_in(result), result.stdout.splitlines()[0]) == ([], f"1.0 {gpu}")


def test_without_the_real_package_a_refusal_names_it(app, gpu, tmp_path):
    (tmp_path / "lacking.onnx").write_bytes(LACKING)
    script = app(
        """
        import os, sys, numpy, pumice.as_onnxruntime
        sys.path[:] = [each for each in sys.path if not os.path.exists(each + "/onnxruntime/LICENSE")]
        pumice.as_onnxruntime.install()
        import onnxruntime
        print(onnxruntime.InferenceSession("model.onnx").device_name())
        for os.environ["PUMICE_CPU_MODELS"] in ("", "lacking.onnx"):
            try:
                onnxruntime.InferenceSession("lacking.onnx")
            except pumice.Error as error:
                print(type(error).__name__, "pip install onnxruntime" in str(error))
        """
    )
    output = output_of(sys.executable, script, cwd=tmp_path, PUMICE_DEVICE=None)
    assert output.splitlines() == [gpu, "UnsupportedError True", "ArgumentError True"]


@not_on_windows("it has no fork")
def test_a_run_whose_device_fails_moves_to_the_cpu(app, tmp_path):
    script = app(
        """
        import multiprocessing, numpy, onnxruntime
        sessions = [onnxruntime.InferenceSession("model.onnx", enable_fallback=each) for each in (1, 0, 1)]
        sessions[2].disable_fallback()

        def work():  # A forked child cannot use its parent's device.
            for session in sessions:
                try:
                    (y,) = session.run(None, {"x": numpy.eye(16, dtype="f")})
                    print(y[0, 0].round(), session.device_name(), flush=True)
                except onnxruntime.EPFail:
                    print("raised", flush=True)

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        """
    )
    (tmp_path / "temporary").mkdir()
    result = run_program(
        *AS_ONNXRUNTIME,
        script,
        cwd=tmp_path,
        PYTHONWARNINGS="ignore::DeprecationWarning",
        TMPDIR=tmp_path / "temporary",
    )
    assert (result.stdout, len(warnings_in(result))) == ("1.0 CPU\nraised\nraised\n", 1)
    assert list(tmp_path.glob("temporary/pumice*")) == []


def test_the_backend_falls_back_too(app, tmp_path):
    (tmp_path / "lacking.onnx").write_bytes(LACKING)
    script = app(
        """
        import onnxruntime.backend
        print(onnxruntime.backend.run("lacking.onnx", {"x": [[-2, 1], [0, 4]]})[0][0].tolist())
        """
    )
    assert output_of(*AS_ONNXRUNTIME, script, cwd=tmp_path) == f"{INVERTED}\n"


def test_the_report_has_a_line_for_each_session(app, gpu, tmp_path):
    script = app(
        """
        import numpy, onnxruntime, pumice
        for session, runs in [
            (onnxruntime.InferenceSession("model.onnx"), 3),
            (pumice.InferenceSession(open("model.onnx", "rb").read(), precision="model"), 1),
            (onnxruntime.InferenceSession("kept.onnx"), 2),
        ]:
            for _ in range(runs):
                session.run(None, {"x": numpy.eye(16, dtype="f")})
        """
    )
    (tmp_path / "kept.onnx").write_bytes(NEARLY_ONE)
    variables = {"cwd": tmp_path, "PUMICE_PRECISION": "fp16", "PUMICE_CPU_MODELS": "kept.onnx"}
    report = run_program(*AS_ONNXRUNTIME, script, PUMICE_REPORT=1, **variables).stderr
    # onnxruntime may print lines of its own.
    assert re.findall(r"^pumice.*", re.sub(r" in \d+\.\d+ s", "", report), re.MULTILINE) == [
        f"pumice: {tmp_path / 'model.onnx'} on {gpu}, precision fp16: 3 runs",
        f"pumice: {len(NEARLY_ONE)}-bytes on {gpu}, precision model: 1 run",
        f"pumice: {tmp_path / 'kept.onnx'} in onnxruntime on CPU, precision model: 2 runs",
    ]
    assert float(re.findall(r" in (\d+\.\d+) s", report)[0]) > 0
    assert "pumice" not in run_program(*AS_ONNXRUNTIME, script, **variables).stderr


WHICH = "import onnxruntime; print(onnxruntime.get_available_providers()[0])"


def with_path(variable, folder):
    return {variable: os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))}


def test_a_console_script_of_this_environment_needs_no_path(tmp_path):
    (info := tmp_path / "site/tool-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: tool\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[console_scripts]\nmy-tool = tool:main\n")
    (tmp_path / "site/tool.py").write_text(f"{WHICH}\nimport sys\ndef main(): print(sys.argv); return 7")
    (tmp_path / "my-tool").mkdir()
    (tmp_path / "tool.py").write_text("raise SystemExit('a script does not search the working folder')")
    result = run_program(
        *AS_ONNXRUNTIME, "my-tool", "two words", cwd=tmp_path, **with_path("PYTHONPATH", tmp_path / "site")
    )
    assert (result.returncode, result.stdout) == (7, "PumiceExecutionProvider\n['my-tool', 'two words']\n")


def test_any_command_on_the_path_passes_the_stand_in_on(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "which.py").write_text(f"{WHICH}; import sys; print(sys.argv[1:]); sys.exit(7)")
    command = tmp_path / "bin" / ("launch.bat" if IS_WINDOWS else "launch")
    line = f'"{sys.executable}" which.py'
    command.write_text(f"@{line} %*\n@exit /b %errorlevel%\n" if IS_WINDOWS else f'#!/bin/sh\n{line} "$@"\n')
    command.chmod(0o755)
    for word in ("launch", command):
        result = run_program(
            *AS_ONNXRUNTIME, word, "two words", cwd=tmp_path, **with_path("PATH", command.parent)
        )
        assert (result.returncode, result.stdout) == (7, "PumiceExecutionProvider\n['two words']\n")


def test_children_and_their_children_get_the_stand_in_and_their_own_sitecustomize(app, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("mark = 'mine'")
    script = app(
        f"""
        import subprocess, sys, sitecustomize
        {WHICH}
        print(sitecustomize.mark, flush=True)
        if len(sys.argv) < 3:
            subprocess.run([sys.executable, *sys.argv, "deeper"], check=True)
        """
    )
    result = run_program(*AS_ONNXRUNTIME, script, **with_path("PYTHONPATH", tmp_path / "site"))
    assert (result.stdout.split(), result.stderr) == (["PumiceExecutionProvider", "mine"] * 3, "")


def test_a_child_without_pumice_is_left_as_it_is(tmp_path):
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path / "other")
    python = tmp_path / "other" / ("Scripts/python.exe" if IS_WINDOWS else "bin/python")
    show = "import importlib.util as it, sys; print(it.find_spec('onnxruntime'), sys.path)"
    (tmp_path / "parent.py").write_text(
        f"import subprocess, sys; sys.path.append({str(Path(pumice.__file__).parents[1])!r})\n"
        "import pumice.as_onnxruntime; pumice.as_onnxruntime.install()\n"
        f"subprocess.run({[str(python), '-c', show]!r})"
    )
    result = run_program(sys.executable, "parent.py", cwd=tmp_path, PYTHONPATH=None)
    assert (result.stdout, result.stderr) == (
        output_of(python, "-c", show, cwd=tmp_path, PYTHONPATH=None),
        "",
    )
    assert result.stdout.startswith("None")


needs_applications = not_on_windows("./dev installs these applications, and only on Linux")


def answers_of(*words, sessions):
    """An application's answers on Pumice and on onnxruntime, having seen that the GPU gave the first."""
    ours = json.loads(output_of(*AS_ONNXRUNTIME, APPLICATIONS, *words).splitlines()[-1])
    real = json.loads(output_of(sys.executable, APPLICATIONS, *words).splitlines()[-1])
    assert (ours["onnxruntime_is_loaded"], real["onnxruntime_is_loaded"]) == (False, True)
    assert [(each["runs"] > 0, each["dispatches"] > 0) for each in ours["stats"]] == [(True, True)] * sessions
    return ours["answer"], real["answer"]


@needs_applications
def test_rapidocr():
    models = [shared_path(f"models/ppocr_{part}/model.onnx") for part in ("det", "cls", "rec")]
    samples = [shared_path(f"samples/{name}") for name in ("ppocr_keys_v1.txt", "text.png")]
    ours, real = answers_of("rapidocr", *models, *samples, sessions=3)
    assert (ours["texts"], ours["boxes"]) == (real["texts"], real["boxes"])
    assert "Invoice 2041" in " ".join(ours["texts"])
    np.testing.assert_allclose(ours["scores"], real["scores"], atol=1e-4)


@needs_applications
def test_magika():
    files = [shared_path(f"samples/{name}") for name in ("cat.jpg", "text.png", "jfk_16k.wav")]
    ours, real = answers_of("magika", *files, APPLICATIONS, sessions=1)
    assert ours["labels"] == real["labels"] == ["jpeg", "png", "wav", "python"]
    np.testing.assert_allclose(ours["scores"], real["scores"], atol=1e-4)


@needs_applications
def test_fastembed(tmp_path):
    (tmp_path / "onnx").mkdir()
    for name in (
        "onnx/model.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ):
        shutil.copy(hub_file("Xenova/all-MiniLM-L6-v2", name), tmp_path / name)
    ours, real = answers_of("fastembed", tmp_path, "Pumice floats.", "Granite is a heavy stone.", sessions=1)
    assert np.shape(ours) == (2, 384)
    np.testing.assert_allclose(ours, real, atol=1e-5)
