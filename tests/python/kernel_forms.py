"""Shows that a build's shader compiler takes every template and matrix unit. It needs no Vulkan driver."""

import json
import re

import numpy as np
import onnx

from common import ROOT, output_of, run_program

GRAPH = """<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
forms (float[512, 256] a, uint8[512, 256] bytes, float[1, 16, 32, 32] image, float[1, 4, 256, 64] queries,
       float[1, 4, 1, 64] query, float[1, 4, 64, 256] keys, float[1, 4, 256, 64] values, double[64] doubles)
   => (float[512, 256] product, int32[512, 256] sums, float[1, 32, 30, 30] features,
       float[1, 4, 256, 64] attended, float[1, 4, 1, 64] decoded, double[64] powers,
       float[512, 128] blocked, bfloat16[512, 256] coarse) {
    product = MatMul(a, weights)
    sums = MatMulInteger(bytes, int8_weights)
    blocked = com.microsoft.MatMulNBits<K = 256, N = 128, block_size = 32, accuracy_level = 4>(
        a, codes, scales)
    features = Conv(image, filters)
    scores = MatMul(queries, keys)
    shares = Softmax(scores)
    attended = MatMul(shares, values)
    step_scores = MatMul(query, keys)
    step_shares = Softmax(step_scores)
    decoded = MatMul(step_shares, values)
    powers = Exp(doubles)
    coarse_a = Cast<to = 16>(a)
    coarse_weights = Cast<to = 16>(weights)
    coarse = MatMul(coarse_a, coarse_weights)
}"""
WEIGHTS = {
    "weights": ((256, 256), np.float32),
    "int8_weights": ((256, 256), np.int8),
    "codes": ((128, 8, 16), np.uint8),
    "scales": ((128, 8), np.float32),
    "filters": ((32, 16, 3, 3), np.float32),
}
# They have what no profile does: NVIDIA's lane layout, and AMD's float16 dot product.
RECORDED_DEVICES = ("devices-0.1.0.json", "devices/navi21.json")


def save_model(path):
    model, random = onnx.parser.parse_model(GRAPH), np.random.default_rng(0)
    for name, (shape, dtype) in WEIGHTS.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.integers(1, 100, shape).astype(dtype), name)
        )
    onnx.save(model, path)


def save_portable_datacenter_gpu(path):
    """No profile or recording splits float32 without a lane layout, or has matrices of bfloat16."""
    (device,) = json.loads((ROOT / "tests/data/devices-0.1.0.json").read_text())
    device["family"] = "nvidia-datacenter"
    device["features"] |= {"full_subgroups": True, "cooperative_matrix_bfloat16": True}
    device["cooperative_matrices"] = [
        {"operand": operand, "accumulator": "float32", "shape": [16, 16, 16]}
        for operand in ("float16", "bfloat16")
    ]
    path.write_text(json.dumps([device]))
    return path


def assert_builds_every_kernel_form(command, folder, as_argument=str):
    """`command` is the words that start the build's `pumice`, and `as_argument` spells a path for it."""
    save_model(folder / "forms.onnx")
    model, compiled = as_argument(folder / "forms.onnx"), folder / "forms.pumice"
    refusal = run_program(*command, "compile", model, "--target", "no-such-profile").stderr
    profiles = re.findall(r"[\w-]+", refusal.partition("one of the profiles")[2])
    assert "floor" in profiles, refusal

    glsl, spirv = "", b""
    listings = [ROOT / "tests/data" / name for name in RECORDED_DEVICES]
    listings.append(save_portable_datacenter_gpu(folder / "devices.json"))
    for target in [*profiles, *map(as_argument, listings)]:
        for precision in ("model", "fp16"):
            words = [model, "--target", target, "--precision", precision]
            shaders = output_of(*command, "dump", *words, "--after", "glsl")
            report = json.loads(output_of(*command, "compile", *words, "-o", as_argument(compiled), "--json"))
            assert report["shaders"] >= shaders.count("#version") > 0
            glsl += shaders
            spirv += compiled.read_bytes()

    # The self-checks are compiled into each file too, but are not dumped. No device's first choice is the
    # unit that emulates int8, so only the C++ tests of the tile tables reach that.
    texts = [file for file in ROOT.glob("src/*/shaders/*") if not re.match(r"check_|unit_int8\.", file.name)]
    assert texts
    assert [file.name for file in texts if file.read_text().partition("\n")[0] not in glsl] == []
    for extension in ("KHR_cooperative_matrix", "KHR_integer_dot_product", "VALVE_mixed_float_dot_product"):
        assert f"SPV_{extension}".encode() in spirv
