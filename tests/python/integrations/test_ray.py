"""pumice.ray, on a cluster of this one machine."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import doc_examples
import pumice
from common import TWO_BY_TWO, A, B, assert_close, cli_json, hub_file, run_onnxruntime, run_program
from pumice import _assigned_gpu

# Both are read on import. With the second, the cluster listens only on the loopback address.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
import ray

import pumice.ray

pytestmark = [pytest.mark.thorough, pytest.mark.early]

MINILM = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def cluster():
    """Ray is told of one GPU, which it calls by the UUID of the default device."""
    (default,) = (device for device in cli_json("devices") if device["default"])
    # The paths of its sockets must be short.
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        patch.setenv("CUDA_VISIBLE_DEVICES", f"GPU-{default['uuid']}")
        patch.setenv("RAY_worker_niceness", "0")  # Or they wait for the tests that run beside these.
        ray.init(
            "local",
            num_cpus=4,
            num_gpus=1,
            object_store_memory=256 << 20,
            include_dashboard=False,
            _temp_dir=folder,
        )
        yield
        ray.shutdown()


def test_every_text_is_embedded_once_though_a_worker_ends(cluster, tmp_path):
    from tokenizers import Tokenizer

    model, tokenizer = (
        hub_file(MINILM, "onnx/model.onnx"),
        Tokenizer.from_file(str(hub_file(MINILM, "tokenizer.json"))),
    )
    tokenizer.enable_padding(length=8)
    texts = [f"stone number {n} floats" for n in range(48)]
    table = pyarrow.table({"id": range(len(texts)), "text": texts})
    pyarrow.parquet.write_table(table, tmp_path / "texts.parquet")

    def tokenize(batch):
        encoded = tokenizer.encode_batch(list(batch["text"]))
        ids, mask = (
            np.array([getattr(each, part) for each in encoded]) for part in ("ids", "attention_mask")
        )
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    def embed(batch, outputs):
        if 30 in batch["id"] and not Path(tmp_path, "ended").exists():
            Path(tmp_path, "ended").write_text(str(os.getpid()))
            os._exit(1)
        return batch | {
            "embedding": outputs["last_hidden_state"][:, 0],
            "worker": np.full(len(batch["id"]), os.getpid()),
        }

    texts_in_blocks = ray.data.read_parquet(tmp_path / "texts.parquet").repartition(12)
    rows = pumice.ray.infer(
        texts_in_blocks,
        model,
        preprocess=tokenize,
        postprocess=embed,
        batch_size=4,
        num_gpus=0.5,
        compute=ray.data.ActorPoolStrategy(size=2),
    ).take_all()

    assert sorted(row["id"] for row in rows) == list(range(len(texts)))
    assert next(row["worker"] for row in rows if row["id"] == 30) != int((tmp_path / "ended").read_text())
    embeddings = np.stack([row["embedding"] for row in sorted(rows, key=lambda row: row["id"])])
    assert_close(embeddings, run_onnxruntime(model, tokenize({"text": texts}))[0][:, 0], 1e-4)


def test_columns_are_inputs_and_outputs_by_default(cluster):
    lists = pyarrow.list_(pyarrow.float32())
    table = pyarrow.table(
        {name: pyarrow.array([[n, n * k, 0] for n in range(10)], lists) for name, k in (("a", 2), ("b", 5))}
    )
    rows = pumice.ray.infer(ray.data.from_arrow(table), TWO_BY_TWO, batch_size=4, num_gpus=0).take_all()
    assert sorted((row["a"][0], row["sum"][1], row["difference"][1]) for row in rows) == [
        (n, 7 * n, -3 * n) for n in range(10)
    ]
    with pytest.raises(Exception, match=r"needs the inputs \['b'\]"):
        pumice.ray.infer(ray.data.from_arrow(table.drop_columns("b")), TWO_BY_TWO, num_gpus=0).take_all()


def test_an_actor_opens_a_lost_device_again(cluster, monkeypatch):
    stage = pumice.ray._Stage([ray.put(TWO_BY_TWO)], {}, None, None)

    def lose(*_arguments):
        raise pumice.DeviceError("lost")

    monkeypatch.setattr(stage._session, "run", lose)
    with pytest.raises(pumice.DeviceError):
        stage({"a": A, "b": B})
    monkeypatch.setattr(stage._session, "stats", lambda: {"device_lost": 1})
    np.testing.assert_array_equal(stage({"a": A, "b": B})["sum"], A + B)


@pytest.mark.parametrize("outputs", [{"a": np.zeros(2)}, {"y": np.zeros(3)}, {"y": np.zeros(())}])
def test_an_output_that_is_no_new_column_is_refused(outputs):
    with pytest.raises(pumice.ArgumentError, match="postprocess"):
        pumice.ray._with_outputs({"a": np.zeros(2)}, outputs)


@pytest.mark.parametrize(
    ("vendor", "gpu_id", "expected"),
    [
        ("NVIDIA", "0", "cc-3"),
        ("NVIDIA", "GPU-AA", "aa-1"),
        ("AMD", "1", "bb-2"),
        ("AMD", "3", None),
        ("NVIDIA", "MIG-dd", None),
    ],
)
def test_ray_s_gpu_is_matched_by_uuid(vendor, gpu_id, expected, monkeypatch):
    monkeypatch.setattr(
        pumice._core,
        "best_devices",
        lambda: [(i, uuid, vendor) for i, uuid in enumerate(["bb-2", "cc-3", "aa-1"])],
    )
    monkeypatch.setattr(_assigned_gpu, "first_cuda_uuid", lambda: "cc-3")
    if expected:
        assert _assigned_gpu.device_for(gpu_id) == expected
    else:
        with pytest.raises(pumice.DeviceError, match=gpu_id):
            _assigned_gpu.device_for(gpu_id)


def test_ray_is_optional():
    blocked = "import sys; sys.modules['ray'] = None; import pumice; print('imported'); import pumice.ray"
    result = run_program(sys.executable, "-c", blocked)
    assert (result.stdout, "pip install" in result.stderr) == ("imported\n", True)


def test_the_example_in_the_docs(cluster, tmp_path, monkeypatch):
    (example,) = (each for each in doc_examples.programs("python") if each.page == "ray.md")
    doc_examples.write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(example.text, {})
    assert pyarrow.parquet.read_table("classes")["class"].to_pylist() == [2, 2]
