"""A session keeps the model that it loaded, whatever happens to its files, and copies of a model load."""

import os
import shutil
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pumice
from common import cli_json, make_model

SIDE = 256
# Beyond this a model is streamed from its files. Padding gets a test there without large kernels.
PADDING = np.zeros(257 << 20, np.uint8)
FORMATS = ["embedded", "external", "compiled"]


def save(path, form, value, side=SIDE, is_streamed=False):
    """Writes over the files of an earlier call. The batch is dynamic, so only a run reads the weights."""
    model = onnx.load_from_string(
        make_model(f"g (float[n, {side}] x) => (float[n, {side}] y) {{ y = MatMul(x, w) }}")
    )
    arrays = {"w": np.full((side, side), value, np.float32)} | ({"padding": PADDING} if is_streamed else {})
    offset = 0
    for name, array in arrays.items():
        tensor = numpy_helper.from_array(array, name)
        if form == "external":
            onnx.external_data_helper.set_external_data(tensor, "weights", offset, array.nbytes)
            tensor.ClearField("raw_data")
            offset += array.nbytes
        model.graph.initializer.append(tensor)
    if form == "external":
        path.with_name("weights").write_bytes(b"".join(array.tobytes() for array in arrays.values()))
    if form != "compiled":
        return onnx.save(model, path)
    onnx.save(model, path.with_name("source.onnx"))
    cli_json("compile", path.with_name("source.onnx"), "--shape", f"1,{side}")
    return shutil.copyfile(path.with_name("source.pumice"), path)


def answer(session, rows=1):
    return session.run(None, {"x": np.ones((rows, SIDE), np.float32)})[0][0, 0]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("side", [SIDE, 8], ids=["same size", "smaller"])
def test_a_session_outlives_the_next_save(tmp_path, form, side):
    save(tmp_path / "model", form, 1)
    sessions = [pumice.InferenceSession(tmp_path / "model", device=device) for device in (None, "reference")]
    save(tmp_path / "model", form, 2, side)
    assert [answer(session) for session in sessions] == [SIDE, SIDE]


@pytest.mark.parametrize("form", FORMATS)
def test_streamed_weights_are_the_loaded_ones_or_an_error(tmp_path, form):
    save(tmp_path / "model", form, 1, is_streamed=True)
    used, unused = (pumice.InferenceSession(tmp_path / "model") for _ in range(2))
    on_host = pumice.InferenceSession(tmp_path / "model", device="reference")
    assert answer(used) == answer(on_host) == SIDE

    file = tmp_path / ("weights" if form == "external" else "model")
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(np.ones(64, np.float32).tobytes(), bytes(256)))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(used, rows=3) == SIDE
    for _ in range(2):
        for session in (unused, on_host):
            with pytest.raises(pumice.ModelError, match="was written while Pumice still needed it"):
                answer(session)
        os.truncate(file, 100)


def test_a_streamed_file_may_be_replaced_or_deleted(tmp_path):
    save(tmp_path / "model", "external", 1, is_streamed=True)
    session = pumice.InferenceSession(tmp_path / "model")
    # Under Wine a deleted file keeps its name while it is open.
    (tmp_path / "weights").rename(tmp_path / "old").unlink()
    save(tmp_path / "model", "external", 2)
    assert answer(session) == SIDE


def test_the_command_replaces_a_compiled_file_that_a_session_streams(tmp_path):
    save(tmp_path / "model", "compiled", 1, is_streamed=True)
    old = pumice.InferenceSession(tmp_path / "source.pumice")
    save(tmp_path / "model", "compiled", 2)
    assert [answer(old), answer(pumice.InferenceSession(tmp_path / "source.pumice"))] == [SIDE, 2 * SIDE]


def test_a_load_during_a_save_gives_one_of_the_models_or_an_error(tmp_path):
    versions = []
    for value in (1, 2):
        save(tmp_path / "model", "embedded", value)
        versions.append((tmp_path / "model").read_bytes())
    is_done = threading.Event()

    def keep_saving():
        while not is_done.wait(0.001):
            (tmp_path / "model").write_bytes(versions[0])
            versions.reverse()

    saver = threading.Thread(target=keep_saving)
    saver.start()
    answers = set()
    try:
        for _ in range(200):
            try:
                session = pumice.InferenceSession(tmp_path / "model", device="reference")
            except pumice.ModelError:
                continue
            answers |= set(session.run(None, {"x": np.ones((1, SIDE), np.float32)})[0].flat)
    finally:
        is_done.set()
        saver.join()
    assert answers
    assert answers <= {SIDE, 2 * SIDE}


def test_sessions_on_one_device_share_equal_weights(tmp_path):
    save(tmp_path / "model", "embedded", 3)
    first, second = (pumice.InferenceSession(tmp_path / "model") for _ in range(2))
    assert answer(first) == answer(second) == 3 * SIDE
    assert first.stats()["uploaded_weight_bytes"] == 4 * SIDE * SIDE
    assert second.stats()["uploaded_weight_bytes"] == 0
    del first
    assert answer(second, rows=5) == 3 * SIDE


def copied(model, path):
    options = pumice.SessionOptions()
    options.optimized_model_filepath = str(path)
    pumice.InferenceSession(model, options, device="reference")
    return path


@pytest.mark.parametrize("form", FORMATS)
def test_the_optimized_model_loads_from_another_folder(tmp_path, form):
    for folder, value in (("here", 1), ("there", 2)):
        (tmp_path / folder).mkdir()
        save(tmp_path / folder / "model", form, value)
    copy = copied(tmp_path / "here/model", tmp_path / "there/copy.onnx")
    beside = copied(tmp_path / "here/model", tmp_path / "here/copy.onnx")
    assert answer(pumice.InferenceSession(beside)) == SIDE
    shutil.rmtree(tmp_path / "here")
    assert answer(pumice.InferenceSession(copy)) == SIDE
    assert answer(pumice.InferenceSession(tmp_path / "there/model")) == 2 * SIDE
    if form != "compiled":
        assert numpy_helper.to_array(onnx.load(copy).graph.initializer[0]).max() == 1


def test_the_optimized_model_has_the_data_of_subgraphs_and_attributes(tmp_path):
    def constant(output, value):
        return helper.make_node(
            "Constant", [], [output], value=numpy_helper.from_array(np.float32([value, value]))
        )

    def branch(name, value):
        return helper.make_graph([constant(name, value)], name, [], [onnx.ValueInfoProto(name=name)])

    model = onnx.load_from_string(make_model("g (bool c) => (float[2] y) { y = Add(a, b) }"))
    model.graph.node.insert(0, constant("a", 1))
    model.graph.node.insert(
        0, helper.make_node("If", ["c"], ["b"], then_branch=branch("t", 10), else_branch=branch("e", 20))
    )
    (tmp_path / "here").mkdir()
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "here/model.onnx", save_as_external_data=True, **apart)
    copy = copied(tmp_path / "here/model.onnx", tmp_path / "copy.onnx")
    shutil.rmtree(tmp_path / "here")
    session = pumice.InferenceSession(copy)
    assert [session.run(None, {"c": np.array(c)})[0][0] for c in (True, False)] == [11, 21]


def test_the_optimized_model_does_not_replace_its_own_data(tmp_path):
    save(tmp_path / "model", "external", 1)
    with pytest.raises(pumice.ArgumentError, match="would destroy it"):
        copied(tmp_path / "model", tmp_path / "weights")
    assert answer(pumice.InferenceSession(tmp_path / "model")) == SIDE
