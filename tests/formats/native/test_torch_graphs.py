"""Files of models that came from PyTorch open without it, and are checked as they do."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, TESTS, assert_all_close, assert_close, normal
from torch_graphs import CALLS, torch_graph

import lamella as lm
from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats.native import container, describe, settings


def test_a_file_of_the_first_release_trains_on_as_pytorch_did():
    model = lm.load(TESTS / "data" / "version_1_from_torch.lamella")
    stored = np.load(TESTS / "data" / "version_1_from_torch.npz")
    x, answers = (
        {name: stored[name] for name in names}
        for names in (model.graph.input_names, model.graph.output_names)
    )
    assert list(model.state()) == list(stored["names"])
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.1))
    for _ in range(2):
        trainer.step(x, {name: 0 * y for name, y in answers.items()})
    assert_all_close(model.predict(x), answers, FLOAT64_TOLERANCE)


def edited(folder, calls=CALLS, conditions=(), outputs=("%7", "%8")):
    """A file with this program, and a checksum that fits it."""
    x = nn.Input(6)
    record, tensors = describe.describe(nn.Model(x, nn.TorchOutput(0)(torch_graph()(x))))
    programs = (("both", conditions, calls, outputs),)
    record.layers[1].settings["programs"] = settings.encode(programs, None)
    (folder / "net.lamella").write_bytes(container.pack(record, tensors))
    return folder / "net.lamella"


def with_call(op, *args, module=""):
    return (*CALLS[:3], (op, args, ("%7",), module), CALLS[4])


def test_an_edit_that_makes_sense_opens(tmp_path):
    y = lm.load(edited(tmp_path, with_call("neg.default", "%6"))).predict(normal(3, 6))
    assert_close(y.reshape(3, 4), -normal(3, 6) @ normal(4, 6).T - normal(4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"calls": with_call("teleport.default", "%6")}, "teleport.default, which needs a newer"),
        ({"calls": with_call("tanh.default", "%8")}, "reads %8, which no earlier call gives"),
        ({"calls": (*CALLS, CALLS[4])}, "gives %8, which is no new value"),
        ({"calls": with_call("tanh.default")}, "arguments do not fit tanh.default"),
        ({"calls": with_call("tanh.default", [1])}, r"no argument such as \[1\]"),
        ({"calls": with_call("add.Tensor", "%6", "%0", 1)}, "add.Tensor: "),
        ({"calls": with_call("tanh.default", "%4")}, r"gives \(2, 4\), not samples of \(2, 2\)"),
        ({"calls": with_call("tanh.default", "%6", module="dens")}, "has no 'dens'"),
        ({"calls": (*CALLS, "tanh")}, "'tanh' is no call"),
        ({"calls": with_call("lamella.gradient_of", "%6")}, "forward pass reads a gradient"),
        ({"calls": with_call("lamella.with_gradients", "%6")}, "needs a gradient for each"),
        ({"outputs": ("%7",)}, "must give 2 of its values"),
        ({"outputs": ("%7", "%5")}, "must be a tensor"),
        ({"conditions": (("size", 0, 2),)}, "no condition"),
        ({"conditions": (("eval", "1"),)}, "no condition"),
    ],
)
def test_a_damaged_program_is_refused(change, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        lm.load(edited(tmp_path, **change))


def nested(folder, call):
    """A model with a fixed length around a converted one with a free length, which makes a call."""
    graph = nn.TorchGraph(
        "Net",
        {},
        [("x", "float32", (2, None), (2, 3))],
        [(2, None)],
        [],
        [],
        [("both", (), (("tanh.default", ("%0",), ("%6",), ""),), ("%6",))],
    )
    x = nn.Input((2, 5))
    record, tensors = describe.describe(nn.Model(x, graph(x)))
    calls = ("tanh.default", ("%0",), ("%6",), ""), (call[0], call[1:], ("%7",), "")
    record.layers[1].settings["programs"] = settings.encode((("both", (), calls, ("%6",)),), None)
    (folder / "net.lamella").write_bytes(container.pack(record, tensors))
    return folder / "net.lamella"


def test_a_nested_model_has_the_lengths_that_follow_from_the_outer_ones(tmp_path):
    assert lm.load(nested(tmp_path, ("neg.default", "%6"))).graph.outputs[0].shape == (2, 5)


@pytest.mark.parametrize(
    "call",
    [
        ("arange.default", 2**33, None, None, None, None),
        ("arange.default", 2**26, None, None, None, None),
        ("arange.start_step", 0, 1, 1e-9, None, None, None, None),
        ("eye.default", 2**15, None, None, None, None),
        ("upsample_nearest1d.vec", "%6", None, (1e9,)),
        ("python.pow", 2**60, 2**60),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_huge_call_is_not_made_while_loading(call, is_nested, tmp_path):
    path = nested(tmp_path, call) if is_nested else edited(tmp_path, with_call(*call))
    tracemalloc.start()
    try:
        with suppress(FormatError):
            lm.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
