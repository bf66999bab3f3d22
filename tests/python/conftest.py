import pytest

pytest.register_assert_rewrite("common", "operator_testing", "published_models")

# These mostly start other programs, which takes long. They run with --thorough, or when they are named.
THOROUGH_FILES = {
    "test_as_onnxruntime.py",
    "test_bench.py",
    "test_cli_dump.py",
    "test_cli_profile.py",
    "test_cli_run.py",
    "test_cli_verify.py",
    "test_compile.py",
    "test_ep.py",
    "test_examples.py",
    "test_exported_models.py",
    "test_folders.py",
    "test_install.py",
    "test_language_models.py",
    "test_processes.py",
    "test_profiles.py",
    "test_ray.py",
}


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the files that start other programs")
    parser.addoption("--slow", action="store_true", help="also run those, and the tests marked slow")


def pytest_ignore_collect(collection_path, config):
    is_thorough = config.getoption("--thorough") or config.getoption("--slow")
    return True if collection_path.name in THOROUGH_FILES and not is_thorough else None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="module", params=["reference", "vulkan", "floor"])
def open_session(request):
    """A function from a model to its session, on the evaluator, the GPU, and the GPU at the floor profile."""
    from operator_testing import session_opener

    with session_opener(request.param) as opener:
        yield opener
