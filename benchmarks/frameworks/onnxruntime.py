"""onnxruntime, for inference, on the PyTorch net's export."""

import onnxruntime

from benchmarks.frameworks.torch import build, onnx_file


def prepare(task, variant):
    inputs = {"x": task.inputs()}
    file, options = onnx_file(build(task.shape, task.net), inputs), onnxruntime.SessionOptions()
    options.intra_op_num_threads = task.threads
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)
