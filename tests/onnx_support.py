"""What the ONNX tests share: onnxruntime's answers, and small files made by hand."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import lamella as lm


def runtime_answers(path, *inputs):
    return runner(path)(*inputs)


def runner(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [item.name for item in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def without_description(path):
    """The file as if another program had written its nodes."""
    proto = onnx.load(path)
    proto.graph.doc_string = ""
    onnx.save(proto, bare := path.with_stem("bare"))
    return bare


def scattered_mask(batch, length, least=0):
    """A full sample, one that is all padding, and others with padding anywhere."""
    counts = [length, 0, *range(length - 1, least, -2)]
    rng = np.random.default_rng(length)
    rows = [rng.permutation(length) < counts[n % len(counts)] for n in range(batch)]
    return np.array(rows, bool).reshape(batch, length)


def assert_agree(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def layer_types(model):
    return [type(call.layer).__name__ for call in model.graph.calls]


def node(kind, inputs, output="y", **attributes):
    """Names are given as one string: "x w" reads x and w, and "-" leaves an input out."""
    names = [name.strip("-") for name in inputs.split()]
    return helper.make_node(kind, names, output.split(), output.split()[-1], **attributes)


def made(nodes, shape, outputs="y", opset=19, inputs=(), **arrays):
    """A model with the input x. Lists of floats among the arrays become float32."""
    stored = []
    for name, values in arrays.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        stored.append(numpy_helper.from_array(array, name))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    ends = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    graph = helper.make_graph(nodes, "graph", [x, *inputs], ends, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def written(proto, folder):
    path = folder / "model.onnx"
    path.write_bytes(proto.SerializeToString())
    return path


def assert_predicts(run, model, inputs, masks=None):
    """That a file gives what `predict` does. NaN stands in the padding, which must not count."""
    given = dict(zip(model.graph.input_names, inputs, strict=True))
    for name, mask in (masks or {}).items():
        x = given[name]
        given[name] = (
            np.where(mask.reshape(len(x), 1, -1, *[1] * (x.ndim - 3)), x, np.nan) if x.size else x
        )
    wanted = model.predict(given, mask=masks)
    wanted = wanted.values() if isinstance(wanted, dict) else [wanted]
    for actual, expected in zip(run(*given.values(), *(masks or {}).values()), wanted, strict=True):
        assert_agree(actual, expected)


def exported(model, folder, **options):
    """What runs its file."""
    lm.save(model, path := folder / "net.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    return runner(path)


def node_kinds(folder):
    return Counter(item.op_type for item in onnx.load(folder / "net.onnx").graph.node)
