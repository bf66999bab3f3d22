from pumice import InferenceSession, IOBinding, OrtValue

Session = InferenceSession
__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
