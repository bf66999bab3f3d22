"""Makes ggml, the library of llama.cpp, build its Vulkan pipeline for one operation.

llama_cpp_kernels.py BACKEND.so matmul TYPE BATCH M N K
llama_cpp_kernels.py BACKEND.so attention TYPE BATCH HEADS LENGTH HEAD_SIZE

TYPE is that of the operands, float16 or float32. Sums are float32, as Pumice's are.
"""

import ctypes
import sys
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p

TYPES = {"float32": 0, "float16": 1}
FLOAT32_SUMS = 10


class ContextSettings(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("has_no_data", c_bool))


def main(backend_file: str, operation: str, operand_type: str, *sizes: str) -> None:
    ggml = ctypes.CDLL("libggml.so.0")

    def call(name: str, *arguments: object) -> c_void_p:
        function = ggml[f"ggml_{name}"]
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    registry = call("backend_load", backend_file.encode())
    if not registry or not call("backend_reg_dev_count", registry):
        sys.exit("llama.cpp does not accept this device")
    backend = call("backend_dev_init", call("backend_reg_dev_get", registry, c_size_t(0)), None)
    context = call("init", ContextSettings(1 << 22, None, True))

    def tensor(element_type: str, *shape: int) -> c_void_p:
        innermost_first = (c_int64 * len(shape))(*reversed(shape))
        return call("new_tensor", context, TYPES[element_type], len(shape), innermost_first)

    if operation == "matmul":
        batch, rows, columns, depth = map(int, sizes)
        result = call(
            "mul_mat", context, tensor(operand_type, columns, depth), tensor(operand_type, batch, rows, depth)
        )
        call("mul_mat_set_prec", result, FLOAT32_SUMS)
    else:
        shape = [int(size) for size in sizes]
        operands = [tensor(each, *shape) for each in ("float32", operand_type, operand_type)]
        result = call(
            "flash_attn_ext", context, *operands, None, c_float(shape[-1] ** -0.5), c_float(), c_float()
        )
        call("flash_attn_ext_set_prec", result, FLOAT32_SUMS)
    graph = call("new_graph", context)
    call("build_forward_expand", graph, result)
    call("backend_alloc_ctx_tensors", context, backend)
    call("backend_graph_compute", backend, graph)


if __name__ == "__main__":
    main(*sys.argv[1:])
