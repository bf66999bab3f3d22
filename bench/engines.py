"""How each engine runs a case. An engine with several settings offers them all, and its best one counts."""

import importlib.util
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from cases import Case, Feeds


@dataclass
class Runner:
    run: Callable[[], list[np.ndarray]]
    """From NumPy inputs to NumPy outputs."""
    run_resident: Callable[[], object] | None = None
    """With the inputs and outputs left on the GPU. It waits for the end."""


@dataclass
class Setting:
    column: str
    precision: str
    start: Callable[[], Runner]
    details: str = ""


def pumice_settings(case: Case, precisions: list[str], without: str = "") -> Iterator[Setting]:
    if without:
        disabled = {without, *os.environ.get("PUMICE_DISABLE_FEATURES", "").split(",")} - {""}
        os.environ["PUMICE_DISABLE_FEATURES"] = ",".join(disabled)
    import pumice

    def start(precision: str) -> Runner:
        session = pumice.InferenceSession(case.path, precision="fp16" if precision == "fp16" else "model")
        feeds, binding = case.feeds(), session.io_binding()
        for name, array in feeds.items():
            binding.bind_ortvalue_input(name, pumice.OrtValue.ortvalue_from_numpy(array, "vulkan"))
        for output in session.get_outputs():
            binding.bind_output(output.name, "vulkan")
        return Runner(lambda: session.run(None, feeds), lambda: session.run_with_iobinding(binding))

    for precision in precisions:
        column = f"Pumice {precision}" + (f" without {without}" if without else "")
        yield Setting(column, precision, partial(start, precision))


def torch_settings(
    case: Case, _precisions: list[str], column: str, in_half: bool = True, compiles: bool = False
) -> Iterator[Setting]:
    import torch

    import architectures

    def start() -> Runner:
        assert case.spec
        torch.backends.cudnn.benchmark = True
        torch.set_grad_enabled(False)
        dtype = torch.half if in_half else torch.float
        has_patches = case.spec.name in ("vit_b_16", "swinir")
        layout = torch.contiguous_format if has_patches else torch.channels_last
        model = architectures.build(case.spec).to("cuda", dtype, memory_format=layout)
        arrays = [torch.from_numpy(array) for array in case.feeds().values()]
        inputs = [array.cuda() for array in arrays]

        def forward(*tensors: torch.Tensor) -> torch.Tensor:
            rounded = (x.to(dtype) if x.is_floating_point() else x for x in tensors)
            return model(*(x.to(memory_format=layout) if x.dim() == 4 else x for x in rounded)).float()

        function = torch.compile(forward, options={"freezing": True}) if compiles else forward
        for _ in range(3):
            function(*inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = function(*inputs)

        def run(_weights: object = function) -> list[np.ndarray]:  # The graph does not keep them alive.
            for tensor, array in zip(inputs, arrays, strict=True):
                tensor.copy_(array)
            graph.replay()
            return [output.cpu().numpy()]

        return Runner(run, lambda: (graph.replay(), torch.cuda.synchronize()))

    if case.spec and torch.cuda.is_available():
        # By default, convolutions round to TF32, which has as few digits as float16.
        yield Setting(column, "fp16", start)


def fixed_size_options(case: Case, feeds: Feeds) -> Any:
    """ONNX Runtime folds a model's arithmetic on shapes only if it knows them."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for declared in onnx.load(case.path, load_external_data=False).graph.input:
        sizes = feeds[declared.name].shape if declared.name in feeds else ()
        for axis, size in zip(declared.type.tensor_type.shape.dim, sizes, strict=False):
            if axis.dim_param:
                options.add_free_dimension_override_by_name(axis.dim_param, size)
    return options


def cpu_settings(case: Case, _precisions: list[str]) -> Iterator[Setting]:
    import onnxruntime

    def start() -> Runner:
        feeds, options = case.feeds(), onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        # Between the runs that are timed, its threads would otherwise spin on the cores of the next engine.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(case.path, options, providers=["CPUExecutionProvider"])
        return Runner(lambda: session.run(None, feeds))

    if not case.spec:
        yield Setting("ORT CPU", "fp32", start)


def in_float16(path: Path) -> bytes:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
    model.topological_sort()
    return model.model.SerializeToString()


def captured_runner(session: Any, feeds: Feeds) -> Runner:
    """A captured graph reads and writes fixed buffers on the device."""
    import onnxruntime

    def on_device(array: np.ndarray) -> Any:
        return session.create_ortvalue_from_shape_and_type(array.shape, array.dtype.type, "webgpu")

    binding, inputs = session.io_binding(), {name: on_device(array) for name, array in feeds.items()}
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        binding.bind_ortvalue_output(output.name, on_device(np.empty(output.shape, np.float32)))
    on_host = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in feeds.values()]

    def run() -> list[np.ndarray]:
        onnxruntime.copy_tensors(on_host, list(inputs.values()))
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    return Runner(run)


@cache
def webgpu_device() -> Any:
    import onnxruntime
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    for device in onnxruntime.get_ep_devices():
        if device.ep_name == plugin.get_ep_name():
            return device
    raise RuntimeError("the WebGPU provider finds no device")


def webgpu_session(model: Path | bytes, options: Any = None, **switches: str) -> Any:
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.add_provider_for_devices(
        [webgpu_device()], {"validationMode": "disabled", "enableInt64": "1", **switches}
    )
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    if webgpu_device().ep_name not in session.get_providers():
        raise RuntimeError("the WebGPU provider did not start")
    return session


def webgpu_settings(case: Case, precisions: list[str]) -> Iterator[Setting]:
    import onnxruntime

    def start(model: Path | bytes, layout: str, captures: bool) -> Runner:
        feeds = case.feeds()
        options = fixed_size_options(case, feeds)
        options.enable_mem_pattern = not captures
        session = webgpu_session(
            model, options, preferredLayout=layout, enableGraphCapture=str(int(captures))
        )
        return captured_runner(session, feeds) if captures else Runner(lambda: session.run(None, feeds))

    layouts = ["NHWC"] if case.spec and case.spec.is_text else ["NHWC", "NCHW"]
    can_capture = hasattr(onnxruntime.InferenceSession, "create_ortvalue_from_shape_and_type")
    for precision in precisions:
        model = in_float16(case.path) if precision == "fp16" else case.path
        for layout, captures in product(layouts, [False, True] if can_capture else [False]):
            details = layout + ", captured" * captures
            yield Setting(
                f"ORT WebGPU {precision}", precision, partial(start, model, layout, captures), details
            )


def converted_for_ncnn(case: Case, feeds: Feeds) -> Any:
    import ncnn

    converter = importlib.util.find_spec("pnnx")
    if not converter or not converter.origin:
        raise RuntimeError("its converter, the package pnnx, is not installed")
    shapes = ",".join(
        str([1, *x.shape[1:]]).replace(" ", "") + "i64" * (x.dtype.kind == "i") for x in feeds.values()
    )
    network = ncnn.Net()
    network.opt.use_vulkan_compute = True
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").symlink_to(case.path.resolve())
        command = [str(Path(converter.origin).with_name("pnnx")), "model.onnx", f"inputshape={shapes}"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        if network.load_param(f"{folder}/model.ncnn.param") or network.load_model(f"{folder}/model.ncnn.bin"):
            raise RuntimeError("ncnn cannot load what pnnx made of the model")
    return network


def ncnn_settings(case: Case, _precisions: list[str]) -> Iterator[Setting]:
    """Its defaults are float16 storage and arithmetic, and cooperative matrices. It takes a row at a time."""
    import ncnn

    def start() -> Runner:
        if ncnn.get_gpu_count() == 0:
            raise RuntimeError("ncnn finds no Vulkan device")
        feeds = case.feeds()
        network = converted_for_ncnn(case, feeds)
        arrays = [array.astype(np.int32) if array.dtype.kind == "i" else array for array in feeds.values()]

        def run_row(row: tuple[np.ndarray, ...]) -> np.ndarray:
            with network.create_extractor() as extractor:
                for position, array in enumerate(row):
                    extractor.input(f"in{position}", ncnn.Mat(array))
                return np.array(extractor.extract("out0")[1])

        return Runner(lambda: [np.stack([run_row(row) for row in zip(*arrays, strict=True)])])

    if case.spec:
        yield Setting("ncnn fp16", "fp16", start)


@dataclass(frozen=True)
class Engine:
    package: str
    settings: Callable[[Case, list[str]], Iterator[Setting]]
    shares_process_with: str | None = None
    most_processes: int | None = None
    """Without a limit, each case has a process."""


def pumice_engine(without: str = "") -> Engine:
    """It compiles on many threads, so a few processes fill the cores."""
    return Engine("pumice", partial(pumice_settings, without=without), most_processes=6)


OPTIONAL_FEATURES = ("lane_layout", "cooperative_matrix")
PEERS = {
    "default": Engine("torch", partial(torch_settings, column="PyTorch default", in_half=False), "graph"),
    "graph": Engine("torch", partial(torch_settings, column="PyTorch graph")),
    "compile": Engine("torch", partial(torch_settings, column="torch.compile", compiles=True), "graph"),
    "webgpu": Engine("onnxruntime_ep_webgpu", webgpu_settings),
    "ncnn": Engine("ncnn", ncnn_settings),
    "cpu": Engine("onnxruntime", cpu_settings),
}
ENGINES = {
    "pumice": pumice_engine(),
    **{f"pumice without {feature}": pumice_engine(feature) for feature in OPTIONAL_FEATURES},
    **PEERS,
}
