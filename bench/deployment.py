"""Times a compiled file, the ONNX Runtime plugin and the pool, each beside a plain session, in fp16."""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import pumice
import pumice.ep
from export import export_missing
from model_specs import Spec
from start_up import first_run

Feeds = dict[str, np.ndarray]


def command(*words: str | Path) -> str:
    return subprocess.run(
        [sys.executable, "-m", "pumice", *words], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def require_close(actual: np.ndarray, expected: np.ndarray) -> None:
    if not np.abs(actual - expected).max() <= 1e-2 * np.ptp(expected):
        sys.exit("the outputs differ from a plain session's")


def print_load_times(model: Path, feeds: Feeds, folder: Path, rounds: int) -> None:
    """From the constructor to the first result, in a new process with an open device and empty caches."""
    np.savez(folder / "inputs.npz", **feeds)  # type: ignore[arg-type]
    (folder / "devices.json").write_text(command("devices", "--json"))
    here, listed = folder / "here.pumice", folder / "listed.pumice"
    words: list[str | Path] = ["compile", model, "--precision", "fp16", "-i", folder / "inputs.npz"]
    command(*words, "-o", here)
    command(*words, "-o", listed, "--target", folder / "devices.json")
    files = {"ONNX": model, "compiled": here, "compiled from a list": listed}
    expected = pumice.InferenceSession(model, precision="fp16").run(None, feeds)[0]
    for name, file in files.items():
        np.testing.assert_array_equal(
            pumice.InferenceSession(file, precision="fp16").run(None, feeds)[0], expected
        )
        runs = [
            first_run(file, folder / "inputs.npz", Path(tempfile.mkdtemp(dir=folder)), "fp16", "open")
            for _ in range(rounds)
        ]
        print(
            f"{model.stem}, {name}: {statistics.median(run['load'] for run in runs):.3f} s, "
            f"{file.stat().st_size / 1e6:.1f} MB, {runs[0]['precompiled_programs']} precompiled"
        )


def median_times(actions: list[Callable[[], object]], seconds: float) -> list[float]:
    """In milliseconds. They take turns, so that a change of the clock meets all."""
    times: list[list[float]] = [[] for _ in actions]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for action, its_times in zip(actions, times, strict=True):
            for _ in range(10):
                start = time.perf_counter()
                action()
                its_times.append(1e3 * (time.perf_counter() - start))
    return list(map(statistics.median, times))


def print_plugin_times(model: Path, feeds: Feeds, seconds: float) -> None:
    options = onnxruntime.SessionOptions()
    devices = [
        device for device in onnxruntime.get_ep_devices() if device.ep_name in pumice.ep.get_ep_names()
    ]
    options.add_provider_for_devices(devices[:1], {"precision": "fp16"})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    plugged, direct = (
        onnxruntime.InferenceSession(model, options),
        pumice.InferenceSession(model, precision="fp16"),
    )
    require_close(plugged.run(None, feeds)[0], direct.run(None, feeds)[0])
    through, plain = median_times(
        [lambda: plugged.run(None, feeds), lambda: direct.run(None, feeds)], seconds
    )
    batch = len(next(iter(feeds.values())))
    print(f"plugin, batch {batch}: {through:.3f} ms against {plain:.3f}, or {through / plain:.2f} times")


def print_pool_times(model: Path, feeds: Feeds, seconds: float) -> None:
    """The GPU's share is the time of a run whose tensors stay there, over the time that each result takes."""
    direct = pumice.InferenceSession(model, precision="fp16")
    expected = direct.run(None, feeds)[0]
    binding = direct.io_binding()
    for name, value in feeds.items():
        binding.bind_ortvalue_input(name, pumice.OrtValue.ortvalue_from_numpy(value, "vulkan"))
    binding.bind_ortvalue_output(
        direct.get_outputs()[0].name, pumice.OrtValue.ortvalue_from_numpy(expected, "vulkan")
    )
    on_gpu, plain = median_times(
        [lambda: direct.run_with_iobinding(binding), lambda: direct.run(None, feeds)], seconds
    )

    pool = pumice.SessionPool(model, precision="fp16")
    results = pool.map(None, itertools.repeat(feeds))
    for outputs in itertools.islice(results, 20):
        require_close(outputs[0], expected)
    count = max(int(1e3 * seconds / on_gpu), 1)
    start = time.perf_counter()
    for outputs in itertools.islice(results, count):
        last = outputs[0]
    each = 1e3 * (time.perf_counter() - start) / count * len(pool.device_names())
    require_close(last, expected)
    print(
        f"pool: {each:.3f} ms a result on each device, for {on_gpu:.3f} on the GPU: {on_gpu / each:.0%} busy"
    )
    print(f"a plain session: {plain:.3f} ms: {on_gpu / plain:.0%} busy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--small", action="store_true", help="a few narrow layers, to try this script out")
    parser.add_argument(
        "--models-dir", type=Path, default=Path(".dev/models"), help="keeps the exported files"
    )
    arguments = parser.parse_args()
    resnet, minilm = (Spec(name, small=arguments.small) for name in ("resnet50", "minilm"))
    export_missing([resnet, minilm], arguments.models_dir)
    for spec in (resnet, minilm):
        with tempfile.TemporaryDirectory() as folder:
            print_load_times(
                arguments.models_dir / spec.file_name, spec.feeds(1), Path(folder), arguments.rounds
            )
    onnxruntime.register_execution_provider_library("pumice", pumice.ep.get_library_path())
    for batch in (1, 32):
        print_plugin_times(arguments.models_dir / resnet.file_name, resnet.feeds(batch), arguments.seconds)
    print_pool_times(arguments.models_dir / resnet.file_name, resnet.feeds(32), arguments.seconds)


if __name__ == "__main__":
    main()
