"""onnxruntime, for inference, on the PyTorch net's export."""

import onnxruntime

from benchmarks.frameworks.torch import build, onnx_file


def bound(file, inputs, threads):
    """A step that runs this ONNX file on these arrays with no copy, and its first output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    output, binding = session.run(None, inputs)[0], session.io_binding()
    for name, x in inputs.items():
        binding.bind_cpu_input(name, x)
    result = onnxruntime.OrtValue.ortvalue_from_numpy(output)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, result)
    return lambda: session.run_with_iobinding(binding), output


def prepare(task, variant):
    inputs = {"x": task.inputs()}
    return bound(onnx_file(build(task.shape, task.net), inputs), inputs, task.threads)[0]
