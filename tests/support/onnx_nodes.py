"""Makes ONNX models from a few nodes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# These operators are in other opsets than the usual one.
OPSETS = {"GroupNormalization": 21, "RMSNormalization": 23, "Swish": 24, "Upsample": 9}


def fixed(values):
    """An input that is a constant of the model."""
    return numpy_helper.from_array(np.asarray(values))


def make_model(nodes, feeds, constants=()):
    """Its output is ``y``. It passes a spare input through, so the others may all be constants."""
    feeds = feeds | {"spare": np.float32([1])}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info("y"), inputs[-1]]
    graph = helper.make_graph(nodes, "net", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", OPSETS.get(nodes[0].op_type, 20))]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def one_node(kind, inputs, attributes):
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    feeds = {name: np.asarray(x) for name, x in given.items() if not isinstance(x, TensorProto)}
    constants = [
        numpy_helper.from_array(numpy_helper.to_array(x), name)
        for name, x in given.items()
        if name not in feeds
    ]
    return make_model([helper.make_node(kind, names, ["y"], **attributes)], feeds, constants)
