"""Opens sessions of the real onnxruntime on the plugin. The fixture `registered_plugin` must be in use."""

import onnxruntime

import pumice.ep

PROVIDER = "PumiceExecutionProvider"


def our_devices():
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name in pumice.ep.get_ep_names()]


def plugged(model, fallback=False, profile_in=None, verbose=False, **provider_options):
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(our_devices(), provider_options)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if fallback else "1")
    options.log_severity_level = 0 if verbose else 4
    if profile_in:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_in / "profile")
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    assert session.get_providers()[0] == PROVIDER
    return session
