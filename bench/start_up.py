"""Measures the wait for a first result, the memory that a model takes, and how both grow with its graph."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from export import export_missing
from model_specs import NAMES, Spec

FIRST_RUN = """
import json, re, sys, time
import numpy, pumice
peak_kib = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
keeps_device_open = sys.argv[4:] and pumice.OrtValue.ortvalue_from_numpy(numpy.zeros(1), "vulkan")
start, before = time.time(), peak_kib()
session = pumice.InferenceSession(sys.argv[1], precision=sys.argv[3])
outputs = session.run(None, dict(numpy.load(sys.argv[2])))
end, after = time.time(), peak_kib()
assert all(numpy.isfinite(output).all() for output in outputs)
print(json.dumps({"end": end, "load": end - start, "host_mib": (after - before) / 1024, **session.stats()}))
"""
MIB = 1 << 20


def first_run(model: Path, inputs: Path, caches: Path, *words: str) -> dict[str, float]:
    """In a new process. The drivers' own caches go in `caches` too."""
    folders = ("PUMICE_CACHE_DIR", "XDG_CACHE_HOME", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")
    caches.mkdir(exist_ok=True)
    start = time.time()
    result = subprocess.run(
        [sys.executable, "-c", FIRST_RUN, model, inputs, *words],
        env=os.environ | dict.fromkeys(folders, str(caches)),
        check=True,
        stdout=subprocess.PIPE,
    )
    figures = json.loads(result.stdout)
    return figures | {"seconds": figures["end"] - start}


def print_first_results(model: Path, inputs: Path, folder: Path, rounds: int) -> None:
    times = [
        [first_run(model, inputs, folder / f"caches{i}", "fp16")["seconds"] for _ in range(2)]
        for i in range(rounds)
    ]
    cold, warm = map(statistics.median, zip(*times, strict=True))
    print(f"first result in fp16: {cold:.2f} s with empty caches, {warm:.2f} s with warm ones")


def print_memory(model: Path, inputs: Path, folder: Path) -> None:
    command = ["dump", str(model), "-i", str(inputs), "--precision", "fp16", "--after", "memory"]
    plan = subprocess.run(
        [sys.executable, "-m", "pumice", *command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    weights = sum(map(int, re.findall(r"^buffer \d+: (\d+) bytes of weights", plan, re.MULTILINE))) / MIB
    live = max(map(int, re.findall(r"^arena: .* at most (\d+) are live", plan, re.MULTILINE))) / MIB
    held = first_run(model, inputs, folder / "caches0", "fp16")["device_bytes"] / MIB
    print(f"{inputs.stem}: {held:.1f} MiB held, for {weights:.1f} of weights and {live:.1f} of live tensors")


def residual_stack(nodes: int) -> onnx.ModelProto:
    """Each block of five nodes has weights of its own."""
    blocks, random = nodes // 5, np.random.default_rng(0)
    body = " ".join(
        f"n{i} = LayerNormalization(x{i}, b{i}) p{i} = MatMul(n{i}, w{i}) s{i} = Add(p{i}, b{i}) "
        f"r{i} = Tanh(s{i}) x{i + 1} = Add(x{i}, r{i})"
        for i in range(blocks)
    )
    graph = f"g (float[8, 64] x0) => (float[8, 64] x{blocks}) {{ {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {graph}')
    for i in range(blocks):
        for name, shape in ((f"w{i}", (64, 64)), (f"b{i}", (64,))):
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
            )
    return model


def print_growth(sizes: list[int], folder: Path) -> None:
    np.savez(folder / "rows.npz", x0=np.random.default_rng(0).standard_normal((8, 64), np.float32))
    for nodes in sizes:
        onnx.save(residual_stack(nodes), folder / "stack.onnx")
        runs = [
            first_run(folder / "stack.onnx", folder / "rows.npz", folder / "stack", "model", "open")
            for _ in range(2)
        ]
        seconds, memory = runs[1]["load"], runs[1]["host_mib"]
        print(f"{nodes} nodes, on an open device: {seconds:.2f} s and {memory:.0f} MiB of host memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=NAMES, default="resnet50")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 3000, 10000])
    parser.add_argument("--small", action="store_true", help="a few narrow layers, to try this script out")
    parser.add_argument(
        "--models-dir", type=Path, default=Path(".dev/models"), help="keeps the exported files"
    )
    arguments = parser.parse_args()
    spec = Spec(arguments.model, small=arguments.small)
    export_missing([spec], arguments.models_dir)
    model = arguments.models_dir / spec.file_name
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for batch in (1, 32):
            np.savez(folder / f"batch {batch}.npz", **spec.feeds(batch))  # type: ignore[arg-type]
        print_first_results(model, folder / "batch 1.npz", folder, arguments.rounds)
        for batch in (1, 32):
            print_memory(model, folder / f"batch {batch}.npz", folder)
        print_growth(arguments.nodes, folder)


if __name__ == "__main__":
    main()
