"""Sizes and graphs at the limits. Each must give the right answer, or an error that names the cause."""

import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import pumice
from common import TWO_BY_TWO, output_of
from operator_testing import build, ints, noise, run, session_opener


@pytest.fixture(scope="module", params=["vulkan", "floor"])
def on_device(request):
    with session_opener(request.param) as opener:
        yield opener


@pytest.mark.slow
def test_more_workgroups_than_one_axis_takes(on_device):
    x = np.arange(2**25 + 1, dtype=np.int32)
    assert np.array_equal(run(on_device, 18, "y = Add(x, x)", {"x": x})[0], 2 * x)
    rows = noise(70000, 600)
    np.testing.assert_allclose(run(on_device, 18, "y = Softmax(x)", {"x": rows})[0].sum(axis=1), 1, 1e-5)
    a, b = noise(70000, 2, 3), noise(70000, 3, 4)
    np.testing.assert_allclose(run(on_device, 18, "y = MatMul(a, b)", {"a": a, "b": b})[0], a @ b, atol=1e-5)


@pytest.mark.slow
def test_long_reductions(on_device):
    """lavapipe has been known to end an invocation's loops, without a word, after 65,535 turns."""
    x = np.ones(2**25, np.int32)
    x[-3] = 2
    assert run(on_device, 18, "y = ReduceSum(x)", {"x": x})[0] == 2**25 + 1
    assert run(on_device, 18, "y = ArgMax(x)", {"x": x})[0] == 2**25 - 3
    assert np.array_equal(
        run(on_device, 18, "y = CumSum(x, axis)", {"x": x}, axis=np.int64(0))[0], x.cumsum()
    )


@pytest.mark.slow
def test_a_long_reduction_in_a_session_that_began_with_a_short_one(on_device):
    session = on_device(build(18, "y = ReduceSum(x)", {"x": noise(9)}, {}))
    for count in (9, 2**26):
        assert session.run(None, {"x": np.ones(count, np.float32)})[0] == count


@pytest.mark.parametrize(("rows", "depth"), [(1, 200_000), (5, 200_000), (5, 3_000_000)])
def test_deep_products(on_device, rows, depth):
    a, b = np.ones((rows, depth), np.float32), np.ones((depth, 4), np.float32)
    assert np.all(run(on_device, 18, "y = MatMul(a, b)", {"a": a, "b": b})[0] == depth)


def test_many_inputs(on_device):
    feeds = {f"x{i}": np.full((1, 3), i, np.float32) for i in range(300)}
    names = ", ".join(feeds)
    model = build(18, f"all = Concat<axis = 0>({names})  sum = Sum({names})  y = Add(all, sum)", feeds, {})
    for declared in model.graph.input:
        for axis, size in zip(declared.type.tensor_type.shape.dim, (1, 3), strict=True):
            axis.dim_value = size
    assert np.array_equal(on_device(model).run(None, feeds)[0][:, 0], np.arange(300) + sum(range(300)))


def test_a_broadcast_of_rank_8(on_device):
    a, b = noise(2, 1, 3, 1, 2, 1, 2, 3), noise(1, 2, 1, 3, 1, 2, 2, 1)
    assert np.array_equal(run(on_device, 18, "y = Add(a, b)", {"a": a, "b": b})[0], a + b)


def model_of(nodes, initializers=()):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in ("x", "y"))
    graph = helper.make_graph(nodes, "stress", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def chain(count, operator, further_inputs=lambda i: []):
    names = ["x", *(f"t{i}" for i in range(1, count)), "y"]
    return [helper.make_node(operator, [names[i], *further_inputs(i)], [names[i + 1]]) for i in range(count)]


@pytest.mark.slow
def test_ten_thousand_weights(on_device):
    weights = [onnx.numpy_helper.from_array(np.float32([i, -i]), f"w{i}") for i in range(10_000)]
    session = on_device(model_of(chain(10_000, "Max", lambda i: [f"w{i}"]), weights))
    assert session.run(None, {"x": [0, -5]})[0].tolist() == [9999, 0]


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["Neg", "Transpose"])
def test_a_chain_of_a_hundred_thousand_nodes(operator):
    session = pumice.InferenceSession(model_of(chain(100_000, operator)).SerializeToString())
    assert session.run(None, {"x": [1, -2]})[0].tolist() == [1, -2]


@pytest.mark.parametrize("device", [None, "reference"])
@pytest.mark.parametrize("nodes", ["y = Add(huge, x)", "sum = ReduceSum(huge)  y = Add(sum, x)"])
def test_a_constant_of_a_terabyte_is_refused(nodes, device):
    feeds = {"x": np.ones(1, np.float32)}
    model = build(18, f"huge = ConstantOfShape(shape)  {nodes}", feeds, {"shape": ints(2**19, 2**19)})
    with pytest.raises(pumice.UnsupportedError, match=r"too little memory|use a smaller batch"):
        pumice.InferenceSession(model.SerializeToString(), device=device).run(None, feeds)


def test_an_index_beyond_32_bits_is_refused_though_nothing_so_large_is_stored():
    nodes = "wide = Expand(x, size)  square = Reshape(wide, sides)  y = Gather(square, last)"
    feeds = {"x": np.arange(3, dtype=np.float32), "size": ints(2**16, 3), "last": ints(-1)}
    session = pumice.InferenceSession(build(18, nodes, feeds, {"sides": ints(-1, 2**16)}).SerializeToString())
    assert session.run(None, feeds)[0][0, :3].tolist() == [2, 0, 1]
    with pytest.raises(pumice.UnsupportedError, match="needs an index up to 3221225472"):
        session.run(None, feeds | {"size": ints(2**30, 3)})


def test_a_thousand_reruns_give_the_same_bits(on_device):
    nodes = "p = MatMul(x, w)  s = Softmax(p)  t = Transpose(s)  q = MatMul(t, x)  y = ReduceSum(q, axis)"
    feeds = {"x": noise(33, 129)}
    session = on_device(build(18, nodes, feeds, {"w": noise(129, 31), "axis": ints(1)}))
    assert len({session.run(None, feeds)[0].tobytes() for _ in range(1000)}) == 1


@pytest.mark.slow
def test_ten_thousand_shapes_keep_memory_bounded():
    program = f"""
import numpy, pumice, resource
session = pumice.InferenceSession({TWO_BY_TWO!r})
for rows in range(10_000, 0, -1):
    a = numpy.ones((rows, 3), numpy.float32)
    assert session.run(None, dict(a=a, b=a))[0].sum() == 6 * rows
    if rows in (9000, 1):
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, session.stats()["device_bytes"])
"""
    printed = output_of(sys.executable, "-c", program, PUMICE_VALIDATE=None)
    early_kib, early_device_bytes, late_kib, late_device_bytes = map(int, printed.split())
    assert late_kib - early_kib < 4096
    assert late_device_bytes == early_device_bytes


@pytest.mark.parametrize("side", [2**15 + 2**12, 2**16], ids=["over 4 GiB", "over 2^31 elements"])
def test_a_tensor_too_large_to_store_is_refused(on_device, side):
    with pytest.raises(pumice.UnsupportedError, match="use a smaller batch"):
        run(on_device, 18, "y = Add(a, b)", {"a": noise(side, 1), "b": noise(1, side)})


@pytest.mark.slow
def test_a_model_of_8_gib_with_buffers_of_at_most_1_gib(tmp_path, monkeypatch):
    """Its file has holes, but for the last row of each of its weights."""
    count, rows, columns = 64, 2**15, 2**10
    size = rows * columns * 4
    nodes = " ".join(f"g{i} = Gather(w{i}, at)" for i in range(count))
    model = build(18, f"{nodes} y = Sum({', '.join(f'g{i}' for i in range(count))})", {"at": ints(-1)}, {})
    with (tmp_path / "weights").open("wb") as file:
        for i in range(count):
            file.seek((i + 1) * size - columns * 4)
            file.write(np.full(columns, i, np.float32).tobytes())
            weight = model.graph.initializer.add(
                name=f"w{i}", dims=[rows, columns], data_type=1, data_location=1
            )
            for key, value in {"location": "weights", "offset": i * size, "length": size}.items():
                weight.external_data.add(key=key, value=str(value))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    monkeypatch.setenv("PUMICE_PROFILE", "floor")
    try:
        (y,) = pumice.InferenceSession(tmp_path / "model.onnx").run(None, {"at": ints(-1)})
    except pumice.DeviceError as error:
        if "out of memory" not in str(error):
            raise
    else:
        assert np.all(y == sum(range(count)))
