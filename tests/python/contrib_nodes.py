"""Models of one com.microsoft node, for operators with long lists of optional inputs."""

import zlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from common import assert_close, cli_json, run_onnxruntime


def normal(name, *shape, deviation=1.0):
    """Random numbers that differ for each name and shape."""
    generator = np.random.default_rng([zlib.crc32(name.encode()), *shape])
    return (generator.standard_normal(shape) * deviation).astype(np.float32)


def random_bytes(name, *shape):
    return np.random.default_rng([zlib.crc32(name.encode()), *shape]).integers(
        256, size=shape, dtype=np.uint8
    )


def int32(values):
    return np.array(values, np.int32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@dataclass
class ContribNode:
    """`inputs` names all the operator's inputs in order. Any that has no value is left out.

    As in a real model, only the last axis of a feed has a fixed size.
    """

    op_type: str
    inputs: str
    outputs: str
    feeds: dict
    constants: dict
    attributes: dict

    def serialised(self):
        names = [name if name in self.feeds | self.constants else "" for name in self.inputs.split()]
        assert set(self.feeds | self.constants) <= set(names)
        node = helper.make_node(
            self.op_type, names, self.outputs.split(), domain="com.microsoft", **self.attributes
        )
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(value.dtype),
                [None] * (value.ndim - 1) + [*value.shape[-1:]],
            )
            for name, value in self.feeds.items()
        ]
        # ONNX Runtime cannot infer the type of the scores.
        outputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            if name == "scores"
            else onnx.ValueInfoProto(name=name)
            for name in node.output
        ]
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        graph = helper.make_graph([node], "node", inputs, outputs, constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def session(self, open_session):
        return open_session(onnx.load_from_string(self.serialised()))

    def run(self, open_session):
        return self.session(open_session).run(None, self.feeds)

    def in_onnxruntime(self):
        return run_onnxruntime(self.serialised(), self.feeds)

    def assert_agrees(self, open_session):
        assert_all_close(self.run(open_session), self.in_onnxruntime())

    def dispatches(self, folder):
        """What `pumice profile` says of each dispatch of a run."""
        (folder / "node.onnx").write_bytes(self.serialised())
        np.savez(folder / "feeds.npz", **self.feeds)
        return cli_json("profile", folder / "node.onnx", "--input", folder / "feeds.npz", "--runs", 1)[
            "kernels"
        ]


def assert_all_close(actual, expected, tolerance=1e-5):
    """`tolerance` is a part of each output's range. Integers must be equal."""
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            assert_close(got, wanted, tolerance)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
