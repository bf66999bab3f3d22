"""Every public name of the real onnxruntime is in Pumice, or is listed here with the reason."""

import enum
import fnmatch

import onnxruntime

import pumice
from common import TWO_BY_TWO

ABSENT = {
    "Pumice has no sparse inputs or outputs": [
        "SparseTensor",
        "OrtSparseFormat",
        "OrtValue.as_sparse_tensor",
        "OrtValue.ort_value_from_sparse_tensor",
    ],
    "LoRA adapters come in a file format of onnxruntime's; their weights can be fed as inputs": [
        "AdapterFormat",
        "LoraAdapter",
        "RunOptions.add_active_adapter",
    ],
    "they write or read onnxruntime's compiled models and packages; `pumice compile` writes Pumice's": [
        "ModelCompiler",
        "ModelPackage*",
        "OrtCompileApiFlags",
        "OrtEpContextData*",
        "OrtExternalInitializerInfo",
        "SessionOptions.*_ep_context_data_read_func",
    ],
    "Pumice does not divide a model among providers": [
        "OrtEpAssigned*",
        "InferenceSession.get_input_epdevices",
        "InferenceSession.get_provider_graph_assignment_info",
        "SessionOptions.set_provider_selection_policy_delegate",
    ],
    "a run has ended when it returns, so there is nothing for a stream to order": [
        "OrtSyncStream",
        "OrtEpDevice.create_sync_stream",
    ],
    "they belong to other providers: ROCm's tuning, WebGPU's graph capture and the NPUs' power modes": [
        "InferenceSession.?et_tuning_results",
        "InferenceSession.release_captured_graph",
        "InferenceSession.set_ep_dynamic_options",
    ],
    "they take a native vector that only onnxruntime's training package makes use of": [
        "InferenceSession.run_with_ortvaluevector",
        "IOBinding.get_outputs_as_ortvaluevector",
    ],
    "Pumice keeps no log": ["set_default_logger_callback"],
    "only Ctrl-C ends a load": ["SessionOptions.set_load_cancellation_flag"],
    "it describes CUDA's libraries; `pumice doctor` describes Vulkan's": ["print_debug_info"],
    "only the stand-in has this module": ["capi"],
    "they are variables of the package's start-up code": [
        "contextlib",
        "cuda_version",
        "import_capi_exception",
        "onnxruntime_validation",
        "package_name",
        "version",
    ],
}
# Other tests of this process may have imported them. The stand-in gives the real ones, or its own backend.
SUBPACKAGES = {"backend", "datasets", "quantization", "tools", "transformers"}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def missing_names():
    session = pumice.InferenceSession(TWO_BY_TWO, device="reference")
    cpu = pumice.get_ep_devices()[0]
    # Some attributes are only those of an instance.
    examples = [session.get_inputs()[0], session.get_modelmeta(), session.get_input_memory_infos()[0]]
    examples += [pumice.RunOptions(), pumice.SessionIOBinding(session), cpu, cpu.device]
    by_class = {type(each): each for each in examples}
    missing = public(onnxruntime) - public(pumice) - SUBPACKAGES
    for name in public(onnxruntime) & public(pumice):
        real, ours = getattr(onnxruntime, name), getattr(pumice, name)
        if isinstance(ours, enum.EnumMeta):
            assert {key: int(value) for key, value in real.__members__.items()} == ours.__members__
        elif isinstance(real, type):
            missing |= {f"{name}.{member}" for member in public(real) - public(by_class.get(ours, ours))}
    return missing


def test_each_absent_name_has_its_reason():
    missing = missing_names()
    matches = {each: fnmatch.filter(missing, each) for patterns in ABSENT.values() for each in patterns}
    assert sorted(missing.difference(*matches.values())) == []
    assert [pattern for pattern, names in matches.items() if not names] == []
