from pumice import IOBinding, OrtDevice, OrtValue
from pumice._stand_in_classes import InferenceSession

Session = InferenceSession
__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
