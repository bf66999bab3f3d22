"""Times torchvision's detectors with random weights beside eager PyTorch, from NumPy to NumPy."""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torchvision

import pumice

# The score threshold is 0, since random weights give no confident box.
MODELS = {
    "maskrcnn_resnet50_fpn": {"box_score_thresh": 0.0},
    "fasterrcnn_resnet50_fpn": {"box_score_thresh": 0.0},
    "fasterrcnn_mobilenet_v3_large_fpn": {"box_score_thresh": 0.0},
    "retinanet_resnet50_fpn": {"score_thresh": 0.0},
    "fcos_resnet50_fpn": {"score_thresh": 0.0},
}
IMAGE = (3, 480, 640)
# So many images may need new shaders. The rest are timed.
FIRST_IMAGES = 10
Outputs = list[np.ndarray]


def build(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights_backbone=None, **MODELS[name]).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.fill_(0.4)  # Otherwise the activations grow with each block.
    return model


def export(name: str, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            build(name), ([torch.rand(*IMAGE)],), path, input_names=["x"], dynamo=False, opset_version=17
        )


def share_found(actual: Outputs, expected: Outputs) -> float:
    """The share of the expected detections that have an equal one, in any order, since scores nearly tie.

    Equal means the same label, a box within 0.05 pixels, and a score and a mask within 0.001 on average.
    """
    found = 0
    for row, box in enumerate(expected[0]):
        for near in np.flatnonzero(np.abs(actual[0] - box).max(axis=1) < 0.05):
            pairs = zip(actual[1:], expected[1:], strict=True)
            if all(np.abs(got[near] - wanted[row]).mean() < 1e-3 for got, wanted in pairs):
                found += 1
                break
    return found / max(len(expected[0]), len(actual[0]))


def median_over(images: list[np.ndarray], run: Callable[[np.ndarray], object]) -> float:
    times = []
    for image in images:
        start = time.perf_counter()
        run(image)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def measure(name: str, path: Path) -> str:
    random = np.random.default_rng(0)
    images = [random.random(IMAGE, np.float32) for _ in range(FIRST_IMAGES + 15)]
    model, session = build(name).cuda(), pumice.InferenceSession(path)

    def in_torch(image: np.ndarray) -> Outputs:
        return [each.cpu().numpy() for each in model([torch.from_numpy(image).cuda()])[0].values()]

    def in_pumice(image: np.ndarray) -> Outputs:
        return session.run(None, {"x": image})

    median_over(images[:FIRST_IMAGES], in_pumice)
    lowerings = session.stats()["lowerings"]
    own = median_over(images[FIRST_IMAGES:], in_pumice)
    median_over(images[:3], in_torch)
    eager = median_over(images[FIRST_IMAGES:], in_torch)
    outputs = in_pumice(images[0])
    stats = session.stats()
    expected = onnxruntime.InferenceSession(path).run(None, {"x": images[0]})
    found = share_found(outputs, expected)
    moved = stats["transferred_bytes"] / sum(each.nbytes for each in [images[0], *outputs])
    late = stats["lowerings"] - lowerings
    return f"{own:.3g} | {eager:.3g} | {found:.0%} | {moved:.2f} | {stats['waits']} | {late}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument(
        "--models-dir", type=Path, default=Path("models"), help="where exported models are kept"
    )
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    onnxruntime.set_default_logger_severity(3)  # It would warn of each mask's shape.
    arguments.models_dir.mkdir(exist_ok=True)
    print(
        "| model | ms | eager PyTorch, ms | of ONNX Runtime's detections | bytes moved, "
        "in inputs and outputs | waits | lowerings after the tenth image |\n|---|---|---|---|---|---|---|"
    )
    for name in arguments.models:
        path = arguments.models_dir / f"{name}.onnx"
        if not path.exists():
            export(name, path)
        print(f"| {name} | {measure(name, path)} |", flush=True)


if __name__ == "__main__":
    main()
