"""OpenVINO, for inference in float32, on the PyTorch net's export."""

import openvino

from benchmarks.frameworks.torch import build, onnx_file


def bound(file, inputs, threads):
    """A step that runs this ONNX file on these arrays with no copy, and its first output."""
    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(core.read_model(file), "CPU", settings).create_infer_request()
    for name, x in inputs.items():
        request.set_tensor(name, openvino.Tensor(x, shared_memory=True))
    return lambda: request.infer(share_outputs=True), request.infer()[0]


def prepare(task, variant):
    inputs = {"x": task.inputs()}
    return bound(onnx_file(build(task.shape, task.net), inputs), inputs, task.threads)[0]
