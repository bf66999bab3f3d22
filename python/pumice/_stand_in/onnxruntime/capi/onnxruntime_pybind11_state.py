from pumice import *  # noqa: F403
from pumice import Error, UnsupportedError
from pumice._stand_in_classes import InferenceSession as InferenceSession
from pumice._stand_in_classes import SessionOptions as SessionOptions

NotImplemented = UnsupportedError


# Pumice raises none of these, but programs name them.
class EngineError(Error): ...


class ModelLoaded(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...
