from pumice import *  # noqa: F403
from pumice import Error, UnsupportedError

NotImplemented = UnsupportedError


# Pumice raises none of these, but programs name them.
class EngineError(Error): ...


class ModelLoaded(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...
