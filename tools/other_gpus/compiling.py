"""Has Pumice and llama.cpp compile their kernels for a GPU, and reads back what its driver made."""

import json
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools import workspace
from tools.other_gpus import drivers, native_code
from tools.other_gpus.drivers import DriverError
from tools.other_gpus.gpus import Gpu
from tools.other_gpus.limits import COMPARED_MATMUL
from tools.other_gpus.pipelines import Pipeline, read_capture, read_pipeline

CAPTURES = native_code.FOLDER / "captures"
# Batch, heads, length and head size, as in bench/layers.py.
ATTENTIONS = ((8, 12, 384, 64), (1, 8, 1024, 128))
# Without these, ggml narrows float32 operands to float16, which would be no fair comparison.
ONLY_FLOAT32 = {"GGML_VK_DISABLE_F16": "1", "GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_DOT2": "1"}


def empty_folder(gpu: Gpu, precision: str, name: str) -> Path:
    folder = CAPTURES / gpu.name / precision / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def replay(gpu: Gpu, folder: Path) -> None:
    """Adds the reports of the GPU's own driver. A pipeline can take minutes under qemu, so they are kept."""
    kept = native_code.arm64_root() / "reports" / gpu.name  # There they are deleted with that driver.
    kept.mkdir(parents=True, exist_ok=True)
    program = native_code.aarch64_program("replay")

    def add_report(stem: Path) -> None:
        if (kept / f"{stem.name}.statistics").exists():
            source, target = kept, folder
        else:
            drivers.run_under_qemu(gpu, program, stem)
            source, target = folder, kept
        for suffix in ("asm", "statistics"):
            shutil.copy(source / f"{stem.name}.{suffix}", target)

    with ThreadPoolExecutor(workspace.CORES) as pool:
        list(pool.map(add_report, [file.with_suffix("") for file in folder.glob("*.spv")]))


@dataclass(frozen=True)
class Run:
    """A model, and the arguments of `pumice profile` that give it its inputs."""

    name: str
    model: Path
    arguments: Sequence[str | Path]


def runs_of(model: Path) -> list[Run]:
    """A decoder has a run for each archive of inputs in its folder, and keeps its cache on the device.

    Any other model has one run, with the inputs in test_data_set_0 beside it, if there are any.
    """
    name = model.parent.name if model.stem == "model" else model.stem
    if model.stem == "model" and (archives := sorted(model.parent.glob("*.npz"))):
        return [
            Run(f"{name}-{file.stem}", model, ["--input", file, "--resident", "present"]) for file in archives
        ]
    inputs = model.parent.glob("test_data_set_0/input_*.pb")
    arguments: list[str | Path] = []
    for file in sorted(inputs, key=lambda file: int(file.stem.removeprefix("input_"))):
        arguments += ["--input", file]
    return [Run(name, model, arguments)]


def with_pumice(gpu: Gpu, program: Path, run: Run, precision: str) -> list[Pipeline]:
    folder = empty_folder(gpu, precision, run.name)
    options = ["--precision", precision, "--runs", "1", "--json"]
    command: list[str | Path] = [program, "profile", run.model, *options, *run.arguments]
    kernels = json.loads(drivers.run(gpu, command, folder))["kernels"]
    if gpu.needs_qemu:
        replay(gpu, folder)
    if any(not file.with_suffix(".statistics").exists() for file in folder.glob("*.spv")):
        raise DriverError(f"the driver refused a pipeline in {folder}")
    return read_capture(gpu.driver, run.name, folder, kernels)


def with_llama_cpp(gpu: Gpu, precision: str, kind: str, sizes: tuple[int, ...]) -> Pipeline:
    folder = empty_folder(gpu, precision, "-".join(map(str, ["llama.cpp", kind, *sizes])))
    script = Path(__file__).with_name("llama_cpp_kernels.py")
    backend = next(native_code.amd64_root().glob("usr/lib/*/ggml/*/libggml-vulkan.so"))
    operands, variables = ("float16", {}) if precision == "fp16" else ("float32", ONLY_FLOAT32)
    command: list[str | Path] = [
        workspace.python_with("pip"),
        script,
        backend,
        kind,
        operands,
        *map(str, sizes),
    ]
    drivers.run(gpu, command, folder, variables)
    summary = f"{kind} {list(sizes)}"
    stems = [file.with_suffix("") for file in folder.glob("*.statistics")]
    built = [read_pipeline(gpu.driver, "llama.cpp", stem, summary=summary) for stem in stems]
    if not built:
        raise DriverError(f"ggml built no pipeline for {summary}")
    # Any others convert operands or add up partial sums.
    return max(built, key=lambda pipeline: pipeline.statistics.instructions)


def llama_cpp_kernels(gpu: Gpu, precision: str) -> list[Pipeline]:
    """The matmul comes first. Under qemu there are none: they spill so much that each takes minutes."""
    if gpu.needs_qemu:
        return []
    matmul = with_llama_cpp(gpu, precision, "matmul", COMPARED_MATMUL)
    return [matmul, *(with_llama_cpp(gpu, precision, "attention", sizes) for sizes in ATTENTIONS)]
