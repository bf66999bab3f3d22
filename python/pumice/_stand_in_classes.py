"""The two classes that differ under the stand-in, since they can leave a model to the real onnxruntime."""

from pumice import _options, _session
from pumice._fallback import Fallback, can_fall_back


class InferenceSession(_session.InferenceSession):
    """Like pumice.InferenceSession, but what Pumice cannot run goes to onnxruntime, if that is installed."""

    _pumice_placement = Fallback


class SessionOptions(_options.SessionOptions):
    """Like pumice.SessionOptions, but also takes weights and libraries of operators, for onnxruntime."""

    __slots__ = ()

    def _leave_to_onnxruntime(self, call: _options.Call) -> None:
        if not can_fall_back():
            call.refuse()
        self._calls.append(call)


# Pickles then name a public place, which is also there in a process without the stand-in.
InferenceSession.__module__ = SessionOptions.__module__ = "pumice.as_onnxruntime"
