import ast
import gc

import pytest

pytest.register_assert_rewrite(
    "common", "contrib_nodes", "operator_testing", "plugin_sessions", "published_models"
)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the tests marked thorough")
    parser.addoption("--slow", action="store_true", help="also run those, and the tests marked slow")


def tiers_left_out(config):
    if config.getoption("--slow"):
        return set()
    return {"slow"} if config.getoption("--thorough") else {"slow", "thorough"}


def markers_of_file(path):
    """The names in its `pytestmark`, read without running it."""
    try:
        statements = ast.parse(path.read_bytes()).body
    except SyntaxError:
        return set()  # pytest reports it when it imports the file.
    return {
        node.attr
        for statement in statements
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "pytestmark"
        for node in ast.walk(statement.value)
        if isinstance(node, ast.Attribute)
    }


def pytest_ignore_collect(collection_path, config):
    """A file of a higher tier is not even imported, since the packages that it needs may be absent.

    pytest does not ask about a file that is named on the command line.
    """
    if collection_path.match("test_*.py") and markers_of_file(collection_path) & tiers_left_out(config):
        return True
    return None


def pytest_collection_modifyitems(session, config, items):
    def is_left_out(item):
        tiers = tiers_left_out(config) - ({"thorough"} if session.isinitpath(item.path) else set())
        return any(map(item.get_closest_marker, tiers))

    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = [item for item in items if not is_left_out(item)]
    # Each file goes to one process, in this order. A long one at the end would leave the others idle.
    items.sort(key=lambda item: not item.get_closest_marker("early"))


@pytest.fixture(scope="module", params=["reference", "vulkan", "floor"])
def open_session(request):
    """A function from a model to its session, on the evaluator, the GPU, and the GPU at the floor profile."""
    from operator_testing import session_opener

    with session_opener(request.param) as opener:
        yield opener


@pytest.fixture(scope="module")
def registered_plugin():
    """Only for one file, since files that register the plugin in other ways may share the process."""
    import onnxruntime

    import pumice.ep

    onnxruntime.register_execution_provider_library("pumice", pumice.ep.get_library_path())
    yield
    gc.collect()
    onnxruntime.unregister_execution_provider_library("pumice")
