"""A trial of how this processor multiplies 8-bit matrices."""

from functools import cache

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession


@cache
def signed_sums_overflow() -> bool:
    """Without VNNI, an x86 core adds pairs of signed products in 16 bits. Unsigned weights give the true sums there."""
    factors = {"a": np.full((1, 64), 255, np.uint8), "b": np.full((64, 64), 127, np.int8)}
    constants = [numpy_helper.from_array(value, name) for name, value in factors.items()]
    product = helper.make_node("MatMulInteger", ["a", "b"], ["sums"])
    output = helper.make_tensor_value_info("sums", TensorProto.INT32, None)
    graph = helper.make_graph([product], "trial", [], [output], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    (sums,) = InferenceSession(model.SerializeToString()).run(None, {})
    return sums.min() < 255 * 127 * 64
