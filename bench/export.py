"""Exports the models of model_specs.py to ONNX with PyTorch's two exporters. Files that exist are kept.

python bench/export.py resnet50_trained bert_base --exporter torchscript dynamo --out models
"""

import argparse
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product, repeat
from pathlib import Path
from typing import Any

from model_specs import EXPORTERS, NAMES, Spec


def exporter_options(spec: Spec, input_names: list[str]) -> dict[str, Any]:
    axes = {0: "batch_size", 1: "sequence_length"} if spec.is_text else {0: "batch_size"}
    if spec.batch:
        axes = {}
    if spec.exporter == "dynamo":
        return {"dynamo": True, "dynamic_shapes": [axes] * len(input_names), "verbose": False}
    # The published MiniLM has opset 11, which spells out its layer norms.
    opset = 11 if spec.name == "minilm" else 18
    return {"dynamo": False, "dynamic_axes": dict.fromkeys(input_names, axes), "opset_version": opset}


def gather_weights(path: Path) -> None:
    """Beyond 2 GB the older exporter writes a file for each weight, under names that models would share."""
    import onnx

    strays = [file for file in path.parent.iterdir() if not file.name.startswith(path.name)]
    if strays:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{path.name}.data")
    for file in strays:
        file.unlink()


def export(spec: Spec, folder: Path) -> None:
    # Imported here, so that a caller whose files all exist never loads PyTorch.
    import torch

    import architectures

    warnings.simplefilter("ignore")
    input_names = list(spec.feeds(1))
    folder.mkdir(parents=True, exist_ok=True)
    # Tracing runs the model, which takes a CPU up to a minute.
    device = architectures.fastest_device() if spec.exporter == "torchscript" else "cpu"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        torch.onnx.export(
            architectures.build(spec).to(device),
            # An example batch of 1 would be taken for a fixed size.
            tuple(x.to(device) for x in architectures.example_inputs(spec, spec.batch or 2)),
            str(Path(scratch, spec.file_name)),  # Beyond 2 GB it takes only a string.
            input_names=input_names,
            output_names=[spec.output_name],
            **exporter_options(spec, input_names),
        )
        # The model moves after its external data, so an interrupted export never looks finished.
        gather_weights(Path(scratch, spec.file_name))
        for file in sorted(Path(scratch).iterdir(), reverse=True):
            file.replace(folder / file.name)


def export_missing(specs: Sequence[Spec], folder: Path) -> None:
    missing = [spec for spec in dict.fromkeys(specs) if not (folder / spec.file_name).exists()]
    workers = max(1, min(len(missing), len(os.sched_getaffinity(0)) // 2))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(export, missing, repeat(folder)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", choices=NAMES)
    parser.add_argument("--exporter", nargs="+", choices=EXPORTERS, default=["torchscript"])
    parser.add_argument(
        "--batch", nargs="+", type=int, default=[0], help="fixed batch sizes; 0, the default, is dynamic"
    )
    parser.add_argument("--small", action="store_true", help="a few narrow layers, for tests")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write to")
    arguments = parser.parse_args()
    specs = [
        Spec(name, exporter, batch or None, arguments.small)
        for name, exporter, batch in product(arguments.models, arguments.exporter, arguments.batch)
    ]
    if any(spec.small and spec.is_trained for spec in specs):
        parser.error("a trained model has no small form")
    export_missing(specs, arguments.out)
    for spec in specs:
        print(arguments.out / spec.file_name)


if __name__ == "__main__":
    main()
