import pytest

pytest.register_assert_rewrite("common", "operator_testing")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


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
