"""Makes an untrained text encoder with MiniLM's inputs and output, for when the hub is out of reach.

Each word has a random vector, so texts come out close if they share words.
"""

import re
import zlib
from collections.abc import Sequence

import numpy as np
import onnx

VOCABULARY = 4096
WIDTH = 128

GRAPH = f"""
<ir_version: 8, opset_import: ["": 17]>
tiny_encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask,
              int64[batch, length] token_type_ids) => (float[batch, length, {WIDTH}] last_hidden_state)
<int64[1] middle = {{1}}, float one = {{1}}, float masked = {{-3.4e38}}, float scale = {{{WIDTH**-0.5}}}>
{{
    word = Gather(words, input_ids)
    kind = Gather(kinds, token_type_ids)
    x = Add(word, kind)
    query = MatMul(x, to_query)
    key = MatMul(x, to_key)
    value = MatMul(x, to_value)
    keys = Transpose<perm = [0, 2, 1]>(key)
    products = MatMul(query, keys)
    scaled = Mul(products, scale)
    mask_row = Unsqueeze(attention_mask, middle)
    present = Cast<to = 1>(mask_row)
    absent = Sub(one, present)
    penalty = Mul(absent, masked)
    scores = Add(scaled, penalty)
    weights = Softmax(scores)
    context = MatMul(weights, value)
    mixed = Add(x, context)
    last_hidden_state = LayerNormalization(mixed, gain)
}}
"""


def make_model() -> bytes:
    random = np.random.default_rng(0)
    weights = {
        "words": random.normal(size=(VOCABULARY, WIDTH)),
        "kinds": random.normal(scale=0.1, size=(2, WIDTH)),
        "gain": np.ones(WIDTH),
    }
    for name in ("to_query", "to_key", "to_value"):
        weights[name] = random.normal(scale=0.5 * WIDTH**-0.5, size=(WIDTH, WIDTH))
    model = onnx.parser.parse_model(GRAPH)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    return model.SerializeToString()


def tokenize(text: str) -> Sequence[int]:
    return [zlib.crc32(word.encode()) % VOCABULARY for word in re.findall(r"\w+", text.lower())] or [0]
