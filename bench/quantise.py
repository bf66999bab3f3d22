"""Writes a model with int8 weights and activations, as a folder for time_models.py.

python bench/quantise.py resnet50 --batch 32 --out resnet50_int8

ONNX Runtime quantises it, and gives the expected output.
"""

import argparse
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization

from cases import Feeds
from export import export_missing
from model_specs import NAMES, Spec


class Calibration:
    def __init__(self, feeds: Feeds) -> None:
        self.remaining = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self.remaining, None)


def write_test_data(folder: Path, feeds: Feeds) -> None:
    options = onnxruntime.SessionOptions()
    # Its fused kernels saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    outputs = onnxruntime.InferenceSession(folder / "model.onnx", options).run(None, feeds)
    data = folder / "test_data_set_0"
    data.mkdir(exist_ok=True)
    for role, arrays in {"input": list(feeds.values()), "output": outputs}.items():
        for number, array in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{role}_{number}.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=NAMES)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--small", action="store_true", help="a few narrow layers, to try this script out")
    parser.add_argument(
        "--models-dir", type=Path, default=Path(".dev/models"), help="keeps the exported files"
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder to write")
    arguments = parser.parse_args()

    spec = Spec(arguments.model, small=arguments.small)
    export_missing([spec], arguments.models_dir)
    feeds = spec.feeds(arguments.batch)
    arguments.out.mkdir(parents=True, exist_ok=True)
    quantization.quantize_static(
        arguments.models_dir / spec.file_name,
        arguments.out / "model.onnx",
        Calibration(feeds),
        per_channel=True,
    )
    write_test_data(arguments.out, feeds)


if __name__ == "__main__":
    main()
