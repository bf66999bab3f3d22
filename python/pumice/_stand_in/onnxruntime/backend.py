from pumice._stand_in_classes import InferenceSession
from pumice.backend import PumiceBackend
from pumice.backend import PumiceRep as PumiceRep


class OnnxRuntimeBackend(PumiceBackend):
    _session_class = InferenceSession


is_compatible = OnnxRuntimeBackend.is_compatible
prepare = OnnxRuntimeBackend.prepare
run = run_model = OnnxRuntimeBackend.run_model
run_node = OnnxRuntimeBackend.run_node
supports_device = OnnxRuntimeBackend.supports_device
