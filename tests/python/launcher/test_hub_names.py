"""Hugging Face names in the command, with a server of the tests' own."""

import hashlib
import http.server
import json
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import pytest

from common import TWO_BY_TWO, assert_refused, cli, cli_json, hub_file, make_model
from pumice._command import hub

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


COMMIT = "c0" * 20
LONG_NAME = "weights/" + "w" * 130


def with_external_data(*locations):
    model = onnx.load_from_string(make_model("g (float[1] x) => (float[1] y) { y = Add(w0, w1) }"))
    for number, location in enumerate(locations):
        weights = onnx.numpy_helper.from_array(np.zeros(1, np.float32), f"w{number}")
        onnx.external_data_helper.set_external_data(weights, location)
        weights.ClearField("raw_data")
        model.graph.initializer.append(weights)
    return model.SerializeToString()


REPOSITORIES = {
    "maker/large": {
        "onnx/model.onnx": with_external_data("./model.onnx_data", LONG_NAME),
        "onnx/model.onnx_data": np.float32(2).tobytes(),
        f"onnx/{LONG_NAME}": np.float32(40).tobytes(),
        "onnx/genai_config.json": b"{}",
        "onnx/model_fp16.onnx": b"unwanted",
        "model.safetensors": b"unwanted",
    },
    "maker/pair": {"cpu/two.onnx": TWO_BY_TWO, "gpu/two.onnx": b"unwanted"},
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        words = unquote(urlsplit(self.path).path).removeprefix("/api/models").split("/")
        files, name = REPOSITORIES.get("/".join(words[1:3])), "/".join(words[5:])
        if files is None:
            self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif words[3] == "tree":
            listing = [{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]
            self.answer(200, json.dumps(listing).encode(), {})
        elif name in files:
            self.answer(200, files[name], {"ETag": hashlib.sha1(files[name]).hexdigest()})
        else:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body), "X-Repo-Commit": COMMIT}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


@pytest.fixture
def own_hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield
        server.shutdown()


@pytest.mark.usefixtures("own_hub")
def test_a_model_comes_with_its_own_files_and_then_needs_no_network():
    assert cli_json("run", "maker/large", "--device=reference")["outputs"][0]["max"] == 42
    (snapshot,) = Path("cache").glob("*/snapshots/*")
    fetched = {each.relative_to(snapshot).as_posix() for each in snapshot.rglob("*") if each.is_file()}
    assert fetched == {
        name for name, contents in REPOSITORIES["maker/large"].items() if contents != b"unwanted"
    }
    assert cli_json("compile", "maker/large", "--target=phone", HF_HUB_OFFLINE=1)["file"] == "large.pumice"
    (snapshot / "onnx/model.onnx_data").unlink()
    assert_refused(cli("check", "maker/large", HF_HUB_OFFLINE=1), "Hugging Face did not give it")


@pytest.mark.usefixtures("own_hub")
def test_one_of_several_models_is_chosen_by_its_folder_or_name():
    assert_refused(cli("check", "maker/pair"), "several models", "'maker/pair/gpu/two.onnx'")
    result = cli("verify", "maker/absent", "maker/pair/cpu", "maker/pair/cpu/two.onnx", "--json")
    assert_refused(result, "'maker/absent' is no file or folder here, and Hugging Face did not give it: 404")
    assert [each["passed"] for each in json.loads(result.stdout)] == [False, True, True]


def test_a_mistyped_path_is_not_taken_for_a_name():
    Path("models").mkdir()
    paths = ["models/mnsit", "modles/mnist.onnx", "mnist", "./a/b", "../a", "/a/b", r"a\b", "C:/a", "a b/c"]
    assert list(filter(hub.is_name, paths)) == []


def test_no_file_outside_the_models_folder_is_asked_for():
    Path("m.onnx").write_bytes(with_external_data("a/../../b", "/c", r"..\d", "C:e", "f/g"))
    assert hub.external_files(Path("m.onnx")) == {"f/g"}


def test_bench_takes_a_published_name():
    hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    result = cli_json("bench", "Xenova/all-MiniLM-L6-v2", "--runs=1", "--shape=1,4")
    assert result["shapes"] == {name: [1, 4] for name in ("attention_mask", "input_ids", "token_type_ids")}
