"""optimum, sentence-transformers, ultralytics, faster-whisper and diffusers, unchanged, on the stand-in."""

import json
import os
import sys

import numpy as np
import pytest

import pumice
from common import ROOT, TOLERANCES, TWO_BY_TWO, assert_close, hub_file, output_of, run_program, shared_path

pytestmark = pytest.mark.slow

PYTHON = os.environ.get("PUMICE_OPTIMUM_PYTHON", sys.executable)
LIBRARIES = ROOT / "tests/python/integrations/libraries.py"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module", autouse=True)
def settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The stand-in uses a software driver only if it is named.
        patch.setenv("PUMICE_DEVICE", pumice.InferenceSession(TWO_BY_TWO).device_name())
        # ultralytics would otherwise send statistics, install packages, and write to the user's folders.
        patch.setenv("YOLO_OFFLINE", "1")
        patch.setenv("YOLO_AUTOINSTALL", "false")
        patch.setenv("YOLO_CONFIG_DIR", str(tmp_path_factory.mktemp("ultralytics")))
        yield


def made(folder, what, *words):
    output_of(PYTHON, LIBRARIES, f"make_{what}", folder, *words, cwd=folder)
    return folder


def answers_of(function, folder, *words, runs):
    """
    The answers on Pumice and on onnxruntime, having seen that the GPU gave the first. `runs` has the number
    of runs of each session. One that fell back would have no count of dispatches.
    """
    ours, real = (
        json.loads(
            output_of(PYTHON, *launcher, LIBRARIES, function, folder, *words, cwd=folder).splitlines()[-1]
        )
        for launcher in (["-m", "pumice.as_onnxruntime"], [])
    )
    assert sorted(each["runs"] for each in ours["stats"]) == runs
    assert [each["dispatches"] > 0 for each in ours["stats"]] == [each["runs"] > 0 for each in ours["stats"]]
    assert real["stats"] == []
    return ours["answer"], real["answer"]


def assert_same(ours, real):
    assert_close(np.array(ours), np.array(real), TOLERANCES[None])


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return made(tmp_path_factory.mktemp("decoder"), "decoder")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    hub_file(MINILM, "config.json")
    return made(tmp_path_factory.mktemp("encoder"), "encoder", MINILM)


@pytest.mark.parametrize("use_io_binding", [False, True])
def test_optimums_decoder(decoder, use_io_binding):
    ours, real = answers_of("decoder", decoder, use_io_binding, runs=[12])
    assert ours["tokens"] == real["tokens"]
    assert len(set(ours["tokens"][0][5:])) > 3
    assert_same(ours["logits"], real["logits"])


def test_optimums_encoder_after_o2(encoder):
    for ours, real in zip(*answers_of("optimised_encoder", encoder, runs=[1, 1]), strict=True):
        assert "SkipLayerNormalization" in ours["fused"]
        assert_same(ours["states"], real["states"])


def test_sentence_transformers(encoder):
    ours, real = answers_of("sentence_transformers", encoder, runs=[1])
    assert np.shape(ours) == (2, 384)
    assert_same(ours, real)


def test_ultralytics_with_nms(tmp_path):
    pictures = [shared_path(f"samples/{name}.jpg") for name in ("cat", "coffee", "astronaut")]
    made(tmp_path, "detector", *pictures)
    for ours, real in zip(*answers_of("ultralytics", tmp_path, *pictures, runs=[3]), strict=True):
        ours, real = np.array(ours), np.array(real)
        assert len(ours) == len(real) > 3
        assert ours[:, 5].tolist() == real[:, 5].tolist()  # The classes.
        assert_same(ours[:, :4], real[:, :4])
        assert_same(ours[:, 4], real[:, 4])

    command = ["yolo", "predict", "model=detector.onnx", f"source={pictures[0]}", "imgsz=160", "save=False"]
    result = run_program(PYTHON, "-m", "pumice.as_onnxruntime", *command, cwd=tmp_path, PUMICE_REPORT=1)
    assert result.returncode == 0, result.stderr
    assert f"detector.onnx on {os.environ['PUMICE_DEVICE']}, precision model: 1 run" in result.stderr


def test_faster_whispers_voice_detection(tmp_path):
    ours, real = answers_of("faster_whisper", tmp_path, shared_path("samples/jfk_16k.wav"), runs=[2])
    assert ours["speech"] == real["speech"]
    assert len(ours["speech"]) > 1
    assert_same(ours["probabilities"], real["probabilities"])


def test_a_diffusers_pipeline(tmp_path):
    ours, real = answers_of("diffusers", made(tmp_path, "diffusion"), runs=[0, 1, 2, 3])
    assert np.shape(ours) == (1, 32, 32, 3)
    assert_same(ours, real)
