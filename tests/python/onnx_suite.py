"""Runs the tests that ship with the onnx package exactly as they are, and prints failures and totals."""

import argparse
import fnmatch
import json
import multiprocessing
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import pumice

DATA = Path(onnx.__file__).parent / "backend/test/data"
SUITES = ("node", "pytorch-converted", "pytorch-operator", "simple")
# Those of ONNX's own test runner, which a test's data.json may replace.
TOLERANCES = {"rtol": 1e-3, "atol": 1e-7}

# The tests that are refused, each with the reason and a part of the UnsupportedError that it must give.
EXCEPTIONS = {
    "test_adagrad*": ("an optimiser, for training", "Adagrad"),
    "test_adam*": ("an optimiser, for training", "Adam"),
    "test_momentum*": ("an optimiser, for training", "Momentum"),
    "test_nesterov_momentum": ("an optimiser, for training", "Momentum"),
    "test_gradient_of_*": ("differentiation, for training", "Gradient"),
    "test_training_dropout": ("a random mask, for training", "training mode"),
    "test_training_dropout_default*": ("a random mask, for training", "training mode"),
    "test_training_dropout_mask": ("a random mask, for training", "training mode"),
    "test_image_decoder_*": ("it needs a library for each image format", "ImageDecoder"),
    "test_resize_downsample_scales_*_align_corners": (
        "ONNX's text and its tests disagree",
        "align_corners in two ways",
    ),
}


def saturated_product(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    sums = (a.astype(np.float64) - a_zero) @ (b.astype(np.float64) - b_zero)
    return np.clip(np.rint(sums * a_scale * b_scale / scale) + zero, -128, 127).astype(np.int8)


def inverse_transform(x, *_axis):
    result = np.fft.ifft(x.astype(np.float64).view(np.complex128)[..., 0], axis=1)
    return np.stack([result.real, result.imag], axis=-1).astype(np.float32)


# The tests whose own expected values are wrong, each with the reason and the right function.
FAULTY = {
    "test_qlinearmatmul_?D_int8_*": ("it wraps, where the specification saturates", saturated_product),
    "test_dft_inverse*": ("it has a rounding error of 2e-7 for 0, and allows only 1e-7", inverse_transform),
}
# These expect the draws of NumPy's generator, so only their types and shapes can be compared.
RANDOM = "test_bernoulli*"
# The node tests that are counted apart from those of inference.
TRAINING_OR_RANDOM = (
    "test_adagrad*",
    "test_adam*",
    "test_momentum*",
    "test_nesterov_*",
    "test_training_*",
    RANDOM,
)


@dataclass(frozen=True)
class Outcome:
    # "passed", "refused" (an UnsupportedError), "failed" (another error, or a crash), "wrong", or
    # "faulty" (the answer is right by FAULTY).
    verdict: str
    detail: str = ""
    host_ops: int = 0


def case_names(data=DATA):
    """Such as "node/test_abs"."""
    return [f"{suite}/{case.name}" for suite in SUITES for case in sorted((data / suite).glob("test_*"))]


def one_case_of_each_operator():
    """The last of its own tests; the first is often the plainest."""
    graphs = {name: onnx.load(DATA / name / "model.onnx").graph for name in case_names()}
    own = [name for name in graphs if name.startswith("node/") and len(graphs[name].node) == 1]
    return set({graphs[name].node[0].op_type: name for name in own}.values())


def is_named(name, *patterns):
    return any(fnmatch.fnmatch(name, f"*/{pattern}") for pattern in patterns)


def entry_for(name, listed):
    return next((entry for pattern, entry in listed.items() if is_named(name, pattern)), None)


def is_as_listed(name, outcome):
    if exception := entry_for(name, EXCEPTIONS):
        return outcome.verdict == "refused" and exception[1] in outcome.detail
    return outcome.verdict == ("faulty" if entry_for(name, FAULTY) else "passed")


def read_value(file, declared):
    kind = declared.type.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
    if kind == "optional_type":
        optional = onnx.OptionalProto.FromString(file.read_bytes())
        is_filled = optional.HasField("tensor_value") or optional.HasField("sequence_value")
        return numpy_helper.to_optional(optional) if is_filled else None
    return numpy_helper.to_array(onnx.load_tensor(file))


def read_data_set(folder, graph):
    """Returns the feeds and the expected outputs."""
    defaulted = {tensor.name for tensor in graph.initializer}
    inputs = [declared for declared in graph.input if declared.name not in defaulted]
    feeds = {one.name: read_value(folder / f"input_{k}.pb", one) for k, one in enumerate(inputs)}
    return feeds, [read_value(folder / f"output_{k}.pb", one) for k, one in enumerate(graph.output)]


def make_dynamic(declared_type):
    kind = declared_type.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        make_dynamic(getattr(declared_type, kind).elem_type)
    for axis in declared_type.tensor_type.shape.dim:
        axis.Clear()


def assert_same_value(actual, expected, tolerances):
    """Only floats get the tolerances. With None for them, elements are not compared."""
    assert type(actual) is type(expected), f"{type(actual)}, but {type(expected)} was expected"
    if isinstance(expected, list):
        assert len(actual) == len(expected), f"{len(actual)} values, but {len(expected)} were expected"
        for got, wanted in zip(actual, expected, strict=True):
            assert_same_value(got, wanted, tolerances)
    elif expected is not None:
        forms = [f"{array.dtype} {array.shape}" for array in (actual, expected)]
        assert forms[0] == forms[1], "{}, but {} was expected".format(*forms)
        if tolerances is None:
            return
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), **tolerances)
        else:
            np.testing.assert_array_equal(actual, expected)


def tolerances_of(folder):
    if fnmatch.fnmatch(folder.name, RANDOM):
        return None
    given = json.loads((folder / "data.json").read_text()) if (folder / "data.json").exists() else {}
    return {name: given.get(name, usual) for name, usual in TOLERANCES.items()}


def run_case(folder, open_session, dynamic=False):
    """`open_session` takes a ModelProto. With `dynamic`, no input or output declares a size."""
    model = onnx.load(folder / "model.onnx")
    for declared in (*model.graph.input, *model.graph.output) if dynamic else ():
        make_dynamic(declared.type)
    faulty = entry_for(folder.as_posix(), FAULTY)
    try:
        session = open_session(model)
        for data_set in sorted(folder.glob("test_data_set_*")):
            feeds, expected = read_data_set(data_set, model.graph)
            expected = [faulty[1](*feeds.values())] if faulty else expected
            assert_same_value(session.run(None, feeds), expected, tolerances_of(folder))
    except pumice.UnsupportedError as error:
        return Outcome("refused", str(error))
    except pumice.Error as error:
        return Outcome("failed", f"{type(error).__name__}: {error}")
    except AssertionError as error:
        return Outcome("wrong", str(error))
    return Outcome("faulty" if faulty else "passed", host_ops=session.stats()["host_ops"])


# While a session lives, the next one shares its device rather than open another.
latest_session = []


def run_in_worker(folder, target, dynamic):
    def open_session(model):
        device = "reference" if target == "reference" else None
        latest_session[:] = [pumice.InferenceSession(model.SerializeToString(), device=device)]
        return latest_session[0]

    return run_case(folder, open_session, dynamic)


def run_share(names, arguments):
    """Runs tests in a process of their own, and in a new one after a crash. Prints what is not as listed."""
    outcomes = {}
    while len(outcomes) < len(names):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            for name in names[len(outcomes) :]:
                job = worker.submit(run_in_worker, arguments.data / name, arguments.target, arguments.dynamic)
                crashed = isinstance(job.exception(), BrokenProcessPool)
                outcome = outcomes[name] = Outcome("failed", "it crashed") if crashed else job.result()
                if not is_as_listed(name, outcome):
                    detail = " ".join(outcome.detail.split()) or "but it is listed in EXCEPTIONS"
                    print(f"{outcome.verdict} {name}: {detail[:400]}\n", end="", flush=True)
                elif arguments.show_host and outcome.host_ops:
                    print(f"host {name}: {outcome.host_ops}\n", end="", flush=True)
                if crashed:
                    break
    return outcomes


def print_totals(outcomes):
    groups = defaultdict(list)
    for name, outcome in sorted(outcomes.items()):
        is_apart = is_named(name, *TRAINING_OR_RANDOM)
        groups["node (training, random)" if is_apart else name.split("/")[0]].append(outcome)
    row = "{:24}{:>7}{:>8}{:>18}{:>9}{:>8}{:>8}{:>7}".format
    print(row("suite", "tests", "passed", "with no host op", "refused", "faulty", "failed", "wrong"))
    for group, members in sorted(groups.items()):
        verdicts = [outcome.verdict for outcome in members]
        on_device = members.count(Outcome("passed", host_ops=0))
        others = map(verdicts.count, ("refused", "faulty", "failed", "wrong"))
        print(row(group, len(members), verdicts.count("passed"), on_device, *others))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="part of a name; may hold * and ?")
    parser.add_argument("--target", choices=("reference", "vulkan", "floor"), default="vulkan")
    parser.add_argument("--dynamic", action="store_true", help="make every declared size dynamic")
    parser.add_argument("--show-host", action="store_true", help="name the tests that use the host")
    parser.add_argument("--processes", type=int, default=1, metavar="N")
    parser.add_argument("--data", type=Path, default=DATA, metavar="FOLDER", help="onnx/backend/test/data")
    arguments = parser.parse_args()
    if arguments.target == "floor":
        os.environ["PUMICE_PROFILE"] = "floor"
    patterns = [f"*{pattern}*" for pattern in arguments.patterns or [""]]
    names = [name for name in case_names(arguments.data) if any(fnmatch.fnmatch(name, p) for p in patterns)]
    if not names:
        parser.error(f"no such test in {arguments.data}")
    shares = [names[first :: arguments.processes] for first in range(arguments.processes)]
    outcomes = {}
    with ThreadPoolExecutor(len(shares)) as threads:
        for share in threads.map(lambda share: run_share(share, arguments), shares):
            outcomes |= share
    print_totals(outcomes)
    return 0 if all(is_as_listed(name, outcome) for name, outcome in outcomes.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
