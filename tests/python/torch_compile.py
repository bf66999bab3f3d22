"""torch.compile with the backend "pumice". test_install.py runs this beside PyTorch and the wheel."""

import gc

import pytest
import torch
import torchvision
import transformers

import pumice


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    gc.collect()


def sessions():
    return [each for each in gc.get_objects() if type(each) is pumice.InferenceSession]


def assert_as_eager(compiled, eager, *arguments, pick=lambda result: result, tolerance=1e-4):
    before = {id(each): each.stats()["runs"] for each in sessions()}
    actual, expected = pick(compiled(*arguments)), pick(eager(*arguments))
    assert any(
        each.stats()["runs"] > before.get(id(each), 0) and each.stats()["dispatches"] for each in sessions()
    )
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=tolerance * (expected.max() - expected.min()).item()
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

    known = {id(each) for each in sessions()}
    compiled = torch.compile(flatten, backend="pumice", dynamic=True)
    for shape in ((2, 3, 4), (5, 7, 3), (6, 2, 9)):
        assert_as_eager(compiled, flatten, torch.randn(shape))
    assert len({id(each) for each in sessions()} - known) == 1


@torch.no_grad()
def test_integer_arguments_are_not_built_in():
    def shift(x, by):
        return x + by

    compiled = torch.compile(shift, backend="pumice")
    for by in (2, 3, 4, 0.5, 1.5, 2.5):
        assert_as_eager(compiled, shift, torch.randn(4), by)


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
