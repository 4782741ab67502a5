"""onnxruntime, for inference, on the PyTorch net's export."""

import io
import warnings

import onnxruntime
import torch

from benchmarks.frameworks.torch import build


def prepare(task, variant):
    x, exported = task.inputs(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        model = build(task.shape, task.net).eval()
        torch.onnx.export(model, (torch.from_numpy(x),), exported, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = task.threads
    session = onnxruntime.InferenceSession(exported.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})
