"""Writes the files that a fuzzer starts from: seeds.py FUZZER FOLDER."""

import copy
import importlib
import io
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

TESTS = Path(__file__).resolve().parents[1] / "python"
sys.path += [str(TESTS), str(TESTS / "operators"), str(TESTS.parents[1] / "bench")]
MOST_BYTES = 6000


def with_dynamic_axes(model):
    """The first input is fed again, with sizes that are symbols."""
    first = model.graph.input[0]
    for tensor in [each for each in model.graph.initializer if each.name == first.name]:
        model.graph.initializer.remove(tensor)
    for axis in first.type.tensor_type.shape.dim[:1]:
        axis.dim_param = "n"
    return model


def own_models():
    """Those that the project's tests list, which have the other domains and old opsets."""
    for name in ("operators", "operator_families", "other_domains", "decoder_operators", "structure"):
        for value in vars(importlib.import_module(f"test_{name}")).values():
            if isinstance(value, onnx.ModelProto):
                yield value
            for case in value if isinstance(value, list) else []:
                model, runs = getattr(case, "values", (None, None))
                if isinstance(model, onnx.ModelProto):
                    yield model
                    yield with_feeds_as_constants(model, runs[0])


def with_feeds_as_constants(original, feeds):
    """Puts the tensors that are fed into the model, where they can be changed too."""
    model = copy.deepcopy(original)
    tensors = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray)}
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in tensors.items())
    return model


def models():
    suite = importlib.import_module("onnx_suite")
    for case in suite.all_cases(suite.DATA).values():
        model = with_feeds_as_constants(case.model, case.data_sets[0][0])
        yield model.SerializeToString()
        if model.graph.input:
            yield with_dynamic_axes(model).SerializeToString()
    yield from (model.SerializeToString() for model in own_models())


def saved(save, *arrays):
    file = io.BytesIO()
    save(file, *arrays)
    return file.getvalue()


def tensor_files():
    for dtype in ("<f4", ">i8", "?", ">f2"):
        array = np.arange(6).reshape(1, 2, 3).astype(dtype)
        yield saved(np.save, array)
        yield saved(np.save, np.asfortranarray(array))
        yield saved(np.savez, array, array[0, 0, 0])
        yield saved(np.savez_compressed, array, array[:0])
        yield numpy_helper.from_array(array.astype(array.dtype.newbyteorder("="))).SerializeToString()


def cache_files():
    """Whole files and their SPIR-V, as the tests have left them, and a tuning."""
    for file in sorted(Path(os.environ["PUMICE_CACHE_DIR"]).glob("*.pumice-cache"))[:400]:
        yield file.read_bytes()
        yield file.read_bytes().partition(b"\n")[2]
    yield b"1 2 1 64 64 64 2 2 1 4 4 1 2 \n"


def sections_of(file):
    """See docs/compiling.md."""
    (at,) = struct.unpack("<Q", file[-8:])
    while at < len(file) - 8:
        (length,) = struct.unpack_from("<Q", file, at)
        name, offset, size = struct.unpack_from(f"<{length}sQQ", file, at + 8)
        yield name, file[offset : offset + size]
        at += 24 + length


def compiled_files():
    """Small ones without their shaders, which only the driver reads; and their programs alone."""
    with tempfile.TemporaryDirectory() as folder:
        source, compiled = Path(folder, "seed.onnx"), Path(folder, "seed.pumice")
        for model in list(own_models())[::5]:
            onnx.save(model, source)
            if subprocess.run(
                ["pumice", "compile", source, "--target", "floor"], capture_output=True
            ).returncode:
                continue
            body, directory = compiled.read_bytes()[:40], b""
            for name, contents in sections_of(compiled.read_bytes()):
                if name.startswith(b"compiled/program/"):
                    yield contents
                if not name.startswith((b"compiled/spirv/", b"compiled/driver/")):
                    directory += struct.pack(f"<Q{len(name)}sQQ", len(name), name, len(body), len(contents))
                    body += contents
            yield body + directory + struct.pack("<Q", len(body))


if __name__ == "__main__":
    fuzzer, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True)
    seeds = {
        "model": models,
        "tensor_file": tensor_files,
        "cache_file": cache_files,
        "compiled_file": compiled_files,
    }[fuzzer]()
    for number, seed in enumerate(seeds):
        if len(seed) <= MOST_BYTES:
            (folder / f"seed-{number}").write_bytes(seed)
