"""Runs the tests that ship with the onnx package exactly as they are, and prints failures and totals."""

import argparse
import copy
import fnmatch
import functools
import multiprocessing
import os
import re
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import pumice

DATA = Path(onnx.__file__).parent / "backend/test/data"
# The suites that are files. Those from PyTorch, which use old opsets, ship only with onnx up to 1.21.
STORED_SUITES = ("pytorch-converted", "pytorch-operator", "simple")

# The tests that are refused, each with the reason and a part of the UnsupportedError that it must give.
EXCEPTIONS = {
    "test_adagrad*": ("an optimiser, for training", "Adagrad"),
    "test_adam*": ("an optimiser, for training", "Adam"),
    "test_momentum*": ("an optimiser, for training", "Momentum"),
    "test_nesterov_momentum": ("an optimiser, for training", "Momentum"),
    "test_gradient_of_*": ("differentiation, for training", "Gradient"),
    "test_image_decoder_*": ("it needs a library for each image format", "ImageDecoder"),
    "test_flexattention*": ("a preview, whose definition may still change", "FlexAttention"),
}


def inverse_transform(_case, x, *_axis):
    result = np.fft.ifft(x.astype(np.float64).view(np.complex128)[..., 0], axis=1)
    return [np.stack([result.real, result.imag], axis=-1).astype(np.float32)]


def wrapped(case, x, *_like):
    return [x.astype(np.int32).astype(case.data_sets[0][1][0].dtype)]


def spelled_out_log_softmax(case, x):
    axis = int(re.search(r"axis_(-?\d)", case.model.graph.name)[1])
    shifted = x - x.max(axis, keepdims=True)
    return [shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))]


def exact_causal_attention(_case, *operands):
    q, k, v = (x.astype(np.float64) for x in operands)
    weights = np.tril(np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])))
    return [(weights / weights.sum(-1, keepdims=True) @ v).astype(np.float16)]


def mean_within_the_input(_case, x):
    """Of the windows of 5 taps, 2 apart, that start at every third element."""
    taps = [slice(start, start + 9, 2) for start in range(0, 27, 3)]
    return [np.float32([[[[[x[0, 0, i, j, k].mean() for k in taps] for j in taps] for i in taps]]])]


SPELLED_OUT = ("its graph rounds 1 + 1e-8 to 1, in ONNX's own evaluator too", spelled_out_log_softmax)
# The tests whose own expected values are wrong or arbitrary, each with the reason and a function that gives
# the outputs.
FAULTY = {
    "test_dft_inverse*": ("it has a rounding error of 2e-7 for 0, and allows only 1e-7", inverse_transform),
    "test_cast*_FLOAT*_to_*INT[24]*": ("the result of a float that is out of range is undefined", wrapped),
    "test_logsoftmax_small_log_probability_float[36]?_*_expanded": SPELLED_OUT,
    "test_logsoftmax_small_log_probability_float[36]?_*_expanded_ver18": SPELLED_OUT,
    "test_attention_4d_causal_fp16*": (
        "it is off by 9e-4 itself, from rounding each step to float16, and allows only 1e-3",
        exact_causal_attention,
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it has no pads, yet counts taps beyond the input, unlike ONNX Runtime and onnx 1.21",
        mean_within_the_input,
    ),
}
# These expect the draws of NumPy's generator, so only their types and shapes can be compared.
RANDOM = (
    "test_bernoulli*",
    "test_training_dropout",
    "test_training_dropout_default*",
    "test_training_dropout_mask",
)
# The node tests that are counted apart from those of inference.
TRAINING_OR_RANDOM = (
    "test_adagrad*",
    "test_adam*",
    "test_momentum*",
    "test_nesterov_*",
    "test_training_*",
    *RANDOM,
)


@dataclass(frozen=True)
class Outcome:
    # "passed", "refused" (an UnsupportedError), "failed" (another error, or a crash), "wrong", or
    # "faulty" (the answer is right by FAULTY).
    verdict: str
    detail: str = ""
    host_ops: int = 0


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    # Pairs of the feeds and the expected outputs.
    data_sets: list
    # For `assert_same_value`.
    tolerances: dict | None


def as_returned(value):
    """A value of a node test in the form that a session takes and returns."""
    if isinstance(value, list):
        return [as_returned(one) for one in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if value is None:
        return None
    return np.asarray(value, object if np.asarray(value).dtype.kind == "U" else None)


def fed_inputs(graph):
    defaulted = {tensor.name for tensor in graph.initializer}
    return [declared for declared in graph.input if declared.name not in defaulted]


@functools.cache
def all_cases(data):
    """By names such as "node/test_abs". The node tests are the installed onnx's, whatever `data` is."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some compute their expected values by overflowing on purpose.
        tests = load_model_tests(kind="node")
    for suite in STORED_SUITES:
        tests = tests + (load_model_tests(data, suite) if (data / suite).exists() else [])
    cases = {}
    for test in tests:
        name = f"{test.kind}/{test.name}"
        if test.model_dir:
            model = onnx.load(Path(test.model_dir, "model.onnx"))
            folders = sorted(Path(test.model_dir).glob("test_data_set_*"))
            data_sets = [read_data_set(folder, model.graph) for folder in folders]
        else:
            model, names = test.model, [declared.name for declared in fed_inputs(test.model.graph)]
            data_sets = [
                (dict(zip(names, as_returned(list(inputs)), strict=True)), as_returned(list(outputs)))
                for inputs, outputs in test.data_sets
            ]
        tolerances = None if is_named(name, *RANDOM) else {"rtol": test.rtol, "atol": test.atol}
        cases[name] = Case(model, data_sets, tolerances)
    return dict(sorted(cases.items()))


def one_case_of_each_operator():
    """The name of the last of its own tests; the first is often the plainest."""
    graphs = {name: case.model.graph for name, case in all_cases(DATA).items()}
    own = [name for name in graphs if name.startswith("node/") and len(graphs[name].node) == 1]
    return set({graphs[name].node[0].op_type: name for name in own}.values())


def is_named(name, *patterns):
    return any(fnmatch.fnmatch(name, f"*/{pattern}") for pattern in patterns)


def entry_for(name, listed):
    return next((entry for pattern, entry in listed.items() if is_named(name, pattern)), None)


def is_as_listed(name, outcome):
    # An expanded test has the function's body in place of the operator, and so needs nothing special.
    if (exception := entry_for(name, EXCEPTIONS)) and "_expanded" not in name:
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
    feeds = {one.name: read_value(folder / f"input_{k}.pb", one) for k, one in enumerate(fed_inputs(graph))}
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
        if expected.dtype.name == "bfloat16":  # As in ONNX's own runner: two units in the last place.
            tolerances = tolerances | {"rtol": max(tolerances["rtol"], 2**-6)}
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), **tolerances)
        else:
            np.testing.assert_array_equal(actual, expected)


def run_case(name, open_session, dynamic=False, data=DATA):
    """`open_session` takes a ModelProto. With `dynamic`, no input or output declares a size."""
    case = all_cases(data)[name]
    model = copy.deepcopy(case.model)
    for declared in (*model.graph.input, *model.graph.output) if dynamic else ():
        make_dynamic(declared.type)
    faulty = entry_for(name, FAULTY)
    try:
        session = open_session(model)
        for feeds, expected in case.data_sets:
            expected = faulty[1](case, *feeds.values()) if faulty else expected
            assert_same_value(session.run(None, feeds), expected, case.tolerances)
    except pumice.UnsupportedError as error:
        return Outcome("refused", str(error))
    except pumice.Error as error:
        return Outcome("failed", f"{type(error).__name__}: {error}")
    except AssertionError as error:
        return Outcome("wrong", str(error))
    return Outcome("faulty" if faulty else "passed", host_ops=session.stats()["host_ops"])


# While a session lives, the next one shares its device rather than open another.
latest_session = []


def run_in_worker(name, arguments):
    def open_session(model):
        device = "reference" if arguments.target == "reference" else None
        latest_session[:] = [pumice.InferenceSession(model.SerializeToString(), device=device)]
        return latest_session[0]

    return run_case(name, open_session, arguments.dynamic, arguments.data)


def run_share(names, arguments):
    """Runs tests in a process of their own, and in a new one after a crash. Prints what is not as listed."""
    outcomes = {}
    while len(outcomes) < len(names):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            for name in names[len(outcomes) :]:
                job = worker.submit(run_in_worker, name, arguments)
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
    parser.add_argument("--data", type=Path, default=DATA, metavar="FOLDER", help="the stored suites")
    arguments = parser.parse_args()
    if arguments.target == "floor":
        os.environ["PUMICE_PROFILE"] = "floor"
    patterns = [f"*{pattern}*" for pattern in arguments.patterns or [""]]
    names = [name for name in all_cases(arguments.data) if any(fnmatch.fnmatch(name, p) for p in patterns)]
    if not names:
        parser.error("no test has such a name")
    shares = [names[first :: arguments.processes] for first in range(arguments.processes)]
    outcomes = {}
    with ThreadPoolExecutor(len(shares)) as threads:
        for share in threads.map(lambda share: run_share(share, arguments), shares):
            outcomes |= share
    print_totals(outcomes)
    return 0 if all(is_as_listed(name, outcome) for name, outcome in outcomes.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
