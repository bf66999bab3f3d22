"""./dev other-gpus"""

import argparse
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tools import workspace
from tools.other_gpus import compiling, drivers, limits, native_code, table
from tools.other_gpus.drivers import DriverError
from tools.other_gpus.gpus import GPUS, Gpu
from tools.other_gpus.pipelines import Pipeline
from tools.workspace import BUILD, ROOT

PRECISIONS = ("fp16", "model")
RECORDED_DEVICES = ROOT / "tests/data/devices"


@dataclass
class Findings:
    pipelines: list[Pipeline] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def gpu_list(names: str) -> list[Gpu]:
    if unknown := [name for name in names.split(",") if name not in GPUS]:
        raise argparse.ArgumentTypeError(f"there is no '{unknown[0]}'; choose from {', '.join(GPUS)}")
    return [GPUS[name] for name in names.split(",")]


def existing_file(name: str) -> Path:
    if not Path(name).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {name}")
    return Path(name).absolute()


def model_file(name: str) -> Path:
    return existing_file(f"{name}/model.onnx" if Path(name).is_dir() else name)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about_models = "ONNX files, or folders with a model.onnx; default: bench/layers.py's, and two decoders"
    parser.add_argument("models", nargs="*", type=model_file, metavar="MODEL", help=about_models)
    parser.add_argument(
        "--gpu", type=gpu_list, action="extend", metavar="NAME,...", help=f"default: {', '.join(GPUS)}"
    )
    parser.add_argument("--precision", choices=PRECISIONS, help="default: both")
    parser.add_argument("--pumice", type=existing_file, metavar="PROGRAM", help="use it, and build nothing")
    parser.add_argument(
        "--record", action="store_true", help="only write what each driver reports to tests/data/devices"
    )


def benchmark_layers() -> list[Path]:
    folder = native_code.FOLDER / "models"
    layers, decoders = ROOT / "bench/layers.py", Path(__file__).with_name("decoder_layers.py")
    sources = [layers, decoders, ROOT / "bench/decoders.py", ROOT / "bench/decoder_cases.py"]
    receipt, written_by = folder / "written-by.txt", "".join(file.read_text() for file in sources)
    if not receipt.exists() or receipt.read_text() != written_by:
        workspace.set_up(workspace.python_with("onnx"), layers, "--out", folder)
        workspace.set_up(workspace.python_with("onnx"), decoders, folder)
        receipt.write_text(written_by)
    return [*sorted(folder.glob("*.onnx")), *sorted(folder.glob("*/model.onnx"))]


def record(gpu: Gpu, program: Path) -> None:
    file = RECORDED_DEVICES / f"{gpu.name}.json"
    try:
        file.write_text(drivers.run(gpu, [program, "devices", "--json"]))
    except DriverError as error:
        sys.exit(f"dev: {gpu.name} could not be listed: {error}")
    print(f"Wrote {file.relative_to(ROOT)}")


def examine(gpu: Gpu, precision: str, program: Path, models: Sequence[Path]) -> Findings:
    """Prints a table of each matmul and attention, and of any other pipeline that spills."""
    print(f"\n{gpu.name}, precision {precision}", flush=True)
    found = Findings()
    peers: list[Pipeline] = []
    try:
        peers = compiling.llama_cpp_kernels(gpu, precision)
    except DriverError as error:
        print(f"llama.cpp failed: {error}")
    for run in (run for model in models for run in compiling.runs_of(model)):
        try:
            found.pipelines += compiling.with_pumice(gpu, program, run, precision)
        except DriverError as error:
            found.faults.append(f"{run.name} did not compile: {error}")
    for pipeline in found.pipelines:
        faults = limits.faults(gpu.limits, pipeline, peers[0] if peers else None)
        found.faults += [f"{pipeline} {fault}" for fault in faults]
    shown = [pipeline for pipeline in found.pipelines if pipeline.is_tiled or pipeline.statistics.spills > 0]
    print(table.table([*shown, *peers]), flush=True)
    return found


def main(arguments: argparse.Namespace) -> None:
    if platform.machine() != "x86_64":
        sys.exit("dev: other-gpus needs an x86-64 machine")
    native_code.amd64_root()  # Before the build, since it fails at once on a system without apt.
    if arguments.pumice:
        workspace.use_build_tools()
    else:
        workspace.build("pumice_python")
    program = arguments.pumice or BUILD / "python/pumice/bin/pumice"
    gpus = arguments.gpu or list(GPUS.values())
    if arguments.record:
        for gpu in gpus:
            record(gpu, program)
        return

    models = arguments.models or benchmark_layers()
    precisions = [arguments.precision] if arguments.precision else PRECISIONS
    print(table.LEGEND)
    findings = {
        f"{gpu.name} {precision}": examine(gpu, precision, program, models)
        for gpu in gpus
        for precision in precisions
    }
    print(f"\nThe files of each pipeline are in {compiling.CAPTURES}/GPU/PRECISION/MODEL.\n")
    for setting, found in findings.items():
        print(f"{setting:<16} {'FAILS' if found.faults else 'ok':<6} {table.summary(found.pipelines)}")
    if faults := [f"{setting}: {fault}" for setting, found in findings.items() for fault in found.faults]:
        sys.stdout.flush()
        sys.exit("\n".join(["\ndev: these limits are broken:", *faults]))
