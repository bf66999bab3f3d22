"""torch.compile with the backend "pumice". test_install.py runs this beside PyTorch and the wheel."""

import gc
import warnings

import pytest
import torch
import torchvision
import transformers

import pumice
from pumice._engine import Engine

# A part that is left to PyTorch would pass any comparison with it.
pytestmark = pytest.mark.filterwarnings("error:PyTorch runs")
# Dynamo keeps some compiled graphs even after a reset.
EARLIER_SESSIONS = []


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    gc.collect()
    EARLIER_SESSIONS.extend(sessions())


@pytest.fixture
def exports(monkeypatch):
    """Grows by one item with each export."""
    calls, export = [], torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *a, **k: calls.append(1) or export(*a, **k))
    return calls


def uploaded_bytes():
    return sum(each.stats()["uploaded_weight_bytes"] for each in sessions())


def sessions():
    found = [each.native for each in gc.get_objects() if type(each) is Engine]
    return [each for each in found if each not in EARLIER_SESSIONS]


def assert_as_eager(compiled, eager, *arguments, pick=lambda result: result, tolerance=1e-4):
    before = {each: each.stats()["runs"] for each in sessions()}
    actual, expected = pick(compiled(*arguments)), pick(eager(*arguments))
    assert any(
        each.stats()["runs"] > before.get(each, 0) and each.stats()["dispatches"] for each in sessions()
    )
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=tolerance * (expected.max() - expected.min()).item(), check_stride=True
    )


@torch.no_grad()
def test_torchvision():
    model = torchvision.models.resnet18().eval()
    compiled = torch.compile(model, backend="pumice", fullgraph=True)
    for shape in ((1, 3, 64, 64), (2, 3, 96, 80), (3, 3, 72, 100)):
        assert_as_eager(compiled, model, torch.randn(shape))


@torch.inference_mode()
def test_transformers():
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    compiled = torch.compile(model, backend="pumice")
    for shape in ((2, 9), (3, 17)):
        ids, mask = torch.randint(1000, 2000, shape), torch.ones(shape, dtype=torch.int64)
        mask[0, -3:] = 0
        assert_as_eager(compiled, model, ids, mask, pick=lambda result: result.last_hidden_state)


@torch.no_grad()
def test_one_export_serves_many_sizes():
    def flatten(x):
        return x.reshape(x.shape[0] * x.shape[1], -1).sin() / x.shape[1]

    compiled = torch.compile(flatten, backend="pumice", dynamic=True)
    for shape in ((2, 3, 4), (5, 7, 3), (6, 2, 9)):
        assert_as_eager(compiled, flatten, torch.randn(shape))
    assert len(sessions()) == 1


@pytest.mark.parametrize(
    ("values", "most_exports"),
    [(range(2, 8), 2), ((5, 0, 1, 7, 0), 2), ((3, 4, -1, -6, 2, 0), 3), ((0.5, 1.5, -2.5, 3.5), 2)],
    ids=str,
)
def test_a_changing_number_is_an_input(values, most_exports, exports):
    def shift(x, by):
        return x * 2 + by

    compiled = torch.compile(shift, backend="pumice")
    for by in values:
        assert_as_eager(compiled, shift, torch.randn(4), by)
    assert len(exports) <= most_exports


def test_a_changing_integer_may_index_and_slice():
    def pick(x, at):
        return x[at] + x[:at].sum(0)

    compiled, x = torch.compile(pick, backend="pumice"), torch.randn(6, 4)
    for at in (2, 3, 5, 0, 1, -1, -4):
        assert_as_eager(compiled, pick, x, at)


@torch.inference_mode()
def test_a_model_made_in_inference_mode_is_exported_once(exports):
    layer = torch.nn.Linear(8, 8).eval()
    compiled = torch.compile(layer, backend="pumice")
    for _ in range(3):
        layer.bias += 1
        assert_as_eager(compiled, layer, torch.randn(2, 8))
    assert len(exports) == 1


def fused_step(table):
    optimiser = torch.optim.AdamW(table.parameters(), lr=0.1, weight_decay=0, fused=True)
    table(torch.tensor([5])).sum().backward()
    optimiser.step()


def write_through_data(table):
    table.weight.data[5] = 1.0


def write_through_numpy(table):
    table.weight.detach().numpy()[-1, -1] += 1


@pytest.mark.parametrize("change", [fused_step, write_through_data, write_through_numpy])
def test_no_change_of_a_parameter_is_missed(change, exports):
    table, ids = torch.nn.Embedding(3000, 64), torch.tensor([5, 2999])
    compiled = torch.compile(table, backend="pumice")
    assert_as_eager(compiled, table, ids)
    change(table)
    assert_as_eager(compiled, table, ids)
    assert len(exports) == 1


@torch.no_grad()
def test_only_a_changed_parameter_is_uploaded():
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 16))
    compiled, x = torch.compile(model, backend="pumice"), torch.randn(8, 512)
    compiled(x)
    (session,) = sessions()
    assert session.stats()["uploaded_weight_bytes"] >= model[0].weight.nbytes
    compiled(x)
    assert sessions() == [session]
    model[2].weight.data[0, 0] = 3
    assert_as_eager(compiled, model, x)
    assert 0 < uploaded_bytes() < model[0].weight.nbytes / 4


@torch.no_grad()
def test_graphs_share_their_weights():
    layer = torch.nn.Linear(512, 512, bias=False)

    def twice(x):
        y = layer(x)
        torch._dynamo.graph_break()
        return layer(y.relu())

    assert_as_eager(torch.compile(twice, backend="pumice"), twice, torch.randn(8, 512))
    assert len(sessions()) == 2
    assert uploaded_bytes() < 1.5 * layer.weight.nbytes


@torch.no_grad()
def test_a_session_ends_with_its_parameters():
    compiled = torch.compile(lambda layer, x: layer(x), backend="pumice")
    layers = [torch.nn.Linear(8, 8) for _ in range(3)]
    for layer in layers:
        compiled(layer, torch.randn(2, 8))
    assert len(sessions()) == 3
    del layers[1]
    gc.collect()
    assert len(sessions()) == 2


@torch.no_grad()
def test_freeze_skips_the_check_but_tells_modules_apart(monkeypatch):
    def apply(layer, x):
        return layer(x)

    compiled, x = torch.compile(apply, backend="pumice", options={"freeze": True}), torch.randn(2, 8)
    layers = [torch.nn.Linear(8, 8) for _ in range(2)]
    for layer in layers:
        assert_as_eager(compiled, apply, layer, x)
    monkeypatch.delattr(pumice._core, "checksums")
    for layer in layers:
        assert_as_eager(compiled, apply, layer, x)


@pytest.mark.parametrize("options", [{}, {"freeze": False}], ids=str)
@torch.no_grad()
def test_other_weights_give_other_answers(options):
    def apply(layer, x):
        return layer(x)

    compiled, x = torch.compile(apply, backend="pumice", options=options), torch.randn(2, 8)
    first, second = torch.nn.Linear(8, 300), torch.nn.Linear(8, 300)
    for change in (lambda: None, lambda: first.weight[17, 3].add_(5), lambda: first.weight.data.mul_(2)):
        change()
        assert_as_eager(compiled, apply, first, x)
    assert_as_eager(compiled, apply, second, x)
    second.weight = torch.nn.Parameter(torch.randn(8, 300).T)  # Not contiguous.
    for _ in range(2):
        second.weight.data.mul_(2)
        assert_as_eager(compiled, apply, second, x)


@torch.no_grad()
def test_options_reach_the_session():
    layer = torch.nn.Linear(16, 16, bias=False)
    layer.weight.fill_(1.0001)
    assert torch.compile(layer, backend="pumice", options={"precision": "fp16"})(torch.eye(16)).unique() == 1


def test_training_fails_rather_than_missing_gradients():
    layer = torch.nn.Linear(4, 4)
    result = torch.compile(layer, backend="pumice")(torch.randn(2, 4))
    with pytest.raises(pumice.UnsupportedError, match="gradients"):
        (result.sum() + layer.bias.sum()).backward()


@torch.no_grad()
def test_a_change_in_place_is_not_lost():
    def count(counter):
        return counter.add_(1) * 2

    counter = torch.zeros(2)
    with pytest.warns(UserWarning, match="in place"):
        assert torch.compile(count, backend="pumice")(counter).tolist() == [2, 2]
    assert counter.tolist() == [1, 1]


def write_through_a_view(x):
    scores = x.sigmoid()
    boxes = scores[:, 1:3]
    torch._dynamo.graph_break()
    boxes *= 640
    return scores


def write_through_two_views(x):
    y = x + 1
    left, right = y[:, :3], y.t()[1:]
    del y
    torch._dynamo.graph_break()
    left.zero_()
    return right


def write_through_a_view_of_the_input(x):
    row, total = x[1], x.sum()
    torch._dynamo.graph_break()
    row += total
    return x


def write_through_another_type(x):
    y = x * 2
    pairs = torch.view_as_complex(y.view(-1, 2))
    torch._dynamo.graph_break()
    pairs *= 1j
    return y


def view_transposed_strides(x):
    y = x.t() * 2
    torch._dynamo.graph_break()
    return y.t().view(-1)


def expand_a_row(x):
    return (x[0] + 1).expand(5, -1)


def copy_the_input(x):
    copy = x.clone()
    torch._dynamo.graph_break()
    copy += 1
    return x


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        write_through_a_view,
        write_through_two_views,
        write_through_a_view_of_the_input,
        view_transposed_strides,
        expand_a_row,
        copy_the_input,
        write_through_another_type,
    ],
)
def test_views_and_strides_are_eager_pytorchs(function, dynamic):
    compiled = torch.compile(function, backend="pumice", dynamic=dynamic)
    for rows, offset in ((3, 0), (3, 2), (5, 1)):
        memory = torch.randn(offset + rows, 4)
        actual, expected = compiled(memory.clone()[offset:]), function(memory.clone()[offset:])
        torch.testing.assert_close(actual, expected, check_stride=True)
    assert any(each.stats()["runs"] for each in sessions())


@torch.no_grad()
def test_channels_last_stays():
    layer = torch.nn.Conv2d(4, 8, 3).to(memory_format=torch.channels_last)
    assert_as_eager(torch.compile(layer, backend="pumice"), layer, torch.randn(2, 4, 8, 8))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (torch.fft.rfft, torch.float32),
        (torch.fft.fft, torch.complex64),
        (lambda z: (z * z).conj(), torch.complex64),
    ],
)
def test_complex_numbers(function, dtype):
    x = torch.randn(3, 8, dtype=dtype)
    torch.testing.assert_close(torch.compile(lambda x: function(x), backend="pumice")(x), function(x))
    assert sessions()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@torch.no_grad()
def test_other_types(dtype):
    layer = torch.nn.Linear(8, 8).to(dtype)
    assert_as_eager(
        torch.compile(layer, backend="pumice"), layer, torch.randn(2, 8, dtype=dtype), tolerance=1e-2
    )


@torch.no_grad()
def test_autocast():
    layer = torch.nn.Linear(8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert_as_eager(torch.compile(layer, backend="pumice"), layer, torch.randn(2, 8), tolerance=1e-2)


def add_noise(x):
    y = x.sin()
    return (y + torch.randn_like(y)).relu() * torch.rand(y.size())


def drop(x):
    return torch.nn.functional.dropout(x.exp(), 0.5, training=True).sum(0)


def sample(x):
    return torch.multinomial(x.softmax(1), 2) + 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [add_noise, drop, sample])
def test_a_seed_gives_eager_pytorchs_random_numbers(function, dynamic):
    compiled, x = torch.compile(function, backend="pumice", dynamic=dynamic), torch.randn(6, 5)
    streams = []
    for each in (compiled, function):
        torch.manual_seed(1)
        streams.append([each(x), each(x), torch.rand(3)])
    torch.testing.assert_close(*streams)
    assert sessions()


def test_branches_and_sizes_that_depend_on_data():
    def choose(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    def select(x):
        return x[x > 0] * 2

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for function in (choose, select):
            compiled = torch.compile(function, backend="pumice", fullgraph=True)
            for x in (torch.arange(-2.0, 6), torch.arange(-5.0, 3)):
                assert_as_eager(compiled, function, x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.linalg.qr(x + 1)[1].abs(), "linalg_qr"),
        (lambda x: (x.t() + 1).as_strided((2, 2), (1, 2)) * 2, "as_strided"),
    ],
)
def test_what_has_no_onnx_form_is_left_to_pytorch_with_one_warning(function, cause, capfd):
    compiled, x = torch.compile(function, backend="pumice"), torch.randn(3, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            torch.testing.assert_close(compiled(x), function(x))
    (warning,) = caught
    assert cause in str(warning.message)
    assert capfd.readouterr() == ("", "")


def test_a_change_of_the_gradient_mode_lasts():
    def switch_off(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        torch.compile(switch_off, backend="pumice")(torch.ones(2))
        assert not torch.is_grad_enabled()
