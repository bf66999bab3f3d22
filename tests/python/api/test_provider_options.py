"""The options of providers, in each of the forms that onnxruntime takes."""

import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import pumice
from common import NEARLY_ONE, output_of

OURS = "PumiceExecutionProvider"


def is_narrow(session):
    return session.run(None, {"x": np.ones((16, 16), np.float32)})[0][0, 0] == 16


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, False),
        ({"precision": "fp16"}, True),
        ({"precision": "fp16", "device_id": "0"}, True),
        ({"precision": "fp16", "keep_fp32": "product, "}, False),
        ({"precision": "fp16", "keep_fp32": ["product"]}, False),
    ],
)
def test_options_take_effect(options, expected):
    paired = pumice.InferenceSession(NEARLY_ONE, providers=[(OURS, options), "CPUExecutionProvider"])
    apart = pumice.InferenceSession(NEARLY_ONE, providers=[OURS], provider_options=[options])
    later = pumice.InferenceSession(NEARLY_ONE)
    later.set_providers([OURS], [options])
    sessions = [paired, apart, later, pickle.loads(pickle.dumps(paired)), pickle.loads(pickle.dumps(later))]
    assert [is_narrow(session) for session in sessions] == [expected] * 5


def test_the_options_that_a_session_reports_can_be_given_back():
    session = pumice.InferenceSession(NEARLY_ONE, precision="fp16")
    name = session.device_name()
    session.set_providers(session.get_providers(), list(session.get_provider_options().values()))
    assert (session.device_name(), is_narrow(session)) == (name, True)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"device_id": 99}, "device_id is 99"),
        ({"device_id": "first"}, "must be a number"),
        ({"precision": "int3"}, "int3"),
        ({"keep_fp32": "nobody"}, "no node 'nobody'"),
    ],
)
def test_a_wrong_option_is_refused(options, phrase):
    with pytest.raises(pumice.ArgumentError, match=phrase):
        pumice.InferenceSession(NEARLY_ONE, providers=[(OURS, options)])


def test_an_option_without_effect_is_named():
    with pytest.warns(UserWarning, match="has no option 'precison'"):
        pumice.InferenceSession(NEARLY_ONE, providers=[(OURS, {"precison": "fp16"})])
    with pytest.warns(UserWarning, match="precision='model' overrides"):
        session = pumice.InferenceSession(
            NEARLY_ONE, None, [(OURS, {"precision": "fp16"})], precision="model"
        )
    assert not is_narrow(session)


def test_each_device_id_has_its_own_device(tmp_path):
    """A driver that is listed twice gives two devices. A pickle shows which one a session has."""
    if "VK_DRIVER_FILES" not in os.environ:
        pytest.skip("no driver is named that could be listed twice")
    manifest = Path(os.environ["VK_DRIVER_FILES"].split(os.pathsep)[0])
    listing = json.loads(manifest.read_text())
    library = manifest.parent / listing["ICD"]["library_path"]
    listing["ICD"]["library_path"] = str(tmp_path / library.name)
    (tmp_path / library.name).write_bytes(library.read_bytes())
    (tmp_path / "second.json").write_text(json.dumps(listing))
    program = f"""
import pumice
for provider in ({OURS!r}, "CUDAExecutionProvider"):
    for number in (0, 1):
        session = pumice.InferenceSession({NEARLY_ONE!r}, providers=[(provider, {{"device_id": number}})])
        print(session.__getstate__()["arguments"]["device"])
"""
    variables = {
        "VK_DRIVER_FILES": f"{manifest}{os.pathsep}{tmp_path / 'second.json'}",
        "LD_LIBRARY_PATH": f"{os.environ.get('LD_LIBRARY_PATH', '')}{os.pathsep}{library.parent}",
    }
    assert output_of(sys.executable, "-c", program, **variables).split() == ["None", "1"] * 2
