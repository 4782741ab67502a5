"""The peers of exported C++, on one thread and in float32.

Each takes an ONNX file and arrays by name. It gives a step that runs the file on those arrays
with no copy, and the first output.
"""

import onnxruntime
import openvino


def in_onnxruntime(file, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    output, binding = session.run(None, inputs)[0], session.io_binding()
    for name, x in inputs.items():
        binding.bind_cpu_input(name, x)
    result = onnxruntime.OrtValue.ortvalue_from_numpy(output)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, result)
    return lambda: session.run_with_iobinding(binding), output


def in_openvino(file, inputs):
    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": 1,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(core.read_model(file), "CPU", settings).create_infer_request()
    for name, x in inputs.items():
        request.set_tensor(name, openvino.Tensor(x, shared_memory=True))
    return lambda: request.infer(share_outputs=True), request.infer()[0]


RUNTIMES = {"onnxruntime": in_onnxruntime, "OpenVINO": in_openvino}
