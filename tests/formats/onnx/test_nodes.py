"""ONNX's own test cases for each operator that is read. docs/formats/onnx.md has the counts."""

import importlib
import os
import pkgutil
import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx_support import written
from support import TESTS

import lamella as lm
from lamella.formats.onnx.reader.nodes import CONVERTERS
from lamella.onnx.translation import known_kinds

PAGE = (TESTS.parent / "docs/formats/onnx.md").read_text()
#: The operators whose inputs all hold data. Of the others only the first does, and the rest become
#: weights and constants, as they are in a real file.
ALL_DATA = {
    *("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Concat", "Mod", "Einsum", "Where"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Xor", "Attention"),
    *("GatherElements", "Scatter", "ScatterElements", "ScatterND", "GridSample"),
}
RECURRENT = ("RNN", "LSTM", "GRU")
#: These have no cases, or read no data and so are no model by themselves. Nor are sequences.
NO_CASES = {
    "Constant",
    "ConstantOfShape",
    "EyeLike",
    "GlobalLpPool",
    "NonZero",
    "Range",
    "Shape",
    "Size",
}
CLAIMED = known_kinds() - {"Erfc", "Expm1"}
TESTED = {
    kind for kind in CLAIMED - NO_CASES if kind == "ReverseSequence" or "Sequence" not in kind
}


@pytest.fixture(scope="module")
def cases():
    """Importing the module of an operator makes its cases. All modules would take long."""
    wanted = {kind.lower() for kind in TESTED}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in wanted | {"batchnorm", "instancenorm"}:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    single = [case for case in node_cases._NodeTestCases if len(case.model.graph.node) == 1]
    # Old releases of onnx give bfloat16 values as the integers of their bits.
    if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 19):
        single = [case for case in single if "BFLOAT16" not in case.name]
    return [case for case in single if "expanded" not in case.name and kind_of(case) in TESTED]


def kind_of(case):
    return case.model.graph.node[0].op_type


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def as_real_file(case):
    """The case's model with stored weights and its main outputs alone; its inputs; its outputs."""
    model, kind = onnx.ModelProto(), kind_of(case)
    model.CopyFrom(case.model)
    inputs, outputs = ([*map(as_array, values)] for values in case.data_sets[0])
    count = len(inputs) if kind in ALL_DATA else 1
    for item, value in zip(model.graph.input[count:], inputs[count:], strict=True):
        if not isinstance(value, list | None):
            model.graph.initializer.append(numpy_helper.from_array(value, item.name))
    main = 1 if kind in ("BatchNormalization", "Dropout", "MaxPool") else len(outputs)
    del model.graph.output[main:]
    return model, inputs[:count], outputs[:main]


def batch_first(values, batch_axis, position):
    values = np.asarray(values)
    values = values if values.dtype.kind in "biu" else values.astype(np.float64)
    if batch_axis is None:
        return values[None]
    return np.moveaxis(values, position, 0) if batch_axis else values


def outcome(case, folder, as_layers=None):
    model, inputs, outputs = as_real_file(case)
    batch_axis = int("batchwise" not in case.name) if kind_of(case) in RECURRENT else None
    try:
        loaded = lm.load(written(model, folder), batch_axis=batch_axis, as_layers=as_layers)
    except lm.LamellaError as error:
        return "wrong" if re.search("malformed|damaged", str(error)) else "refused"
    arrays = [batch_first(x, batch_axis, 1) for x in inputs]
    pairs = zip(arrays, loaded.graph.inputs, strict=True)
    arrays = [x[:, None] if x.ndim == len(item.data_shape) else x for x, item in pairs]
    if batch_axis is None:  # Another sample goes in front, and must not matter.
        arrays = [np.concatenate([np.flip(x) if x.dtype.kind == "f" else x, x]) for x in arrays]
    found = loaded.predict(arrays if arrays[1:] else arrays[0])
    for actual, given in zip(found.values() if outputs[1:] else [found], outputs, strict=True):
        # Half precision is computed in float32, and so is not rounded as expected.
        half = given.dtype.itemsize == 2 and given.dtype.kind not in "iu"
        expected, tolerance = batch_first(given, batch_axis, -2), 2**-7 if half else case.rtol
        tolerance = 2**-6 if "bf16" in case.name else tolerance  # As in ONNX's own runner.
        actual = actual[1:] if batch_axis is None else actual
        alike = actual.shape == expected.shape
        if not (alike and np.allclose(actual, expected, tolerance, 1e-6, equal_nan=True)):
            return "wrong"
    return "passed"


def test_no_case_is_wrong_and_the_page_has_the_counts(cases, tmp_path):
    results = {case.name: outcome(case, tmp_path) for case in cases}
    assert {kind_of(case) for case in cases} == set(filter(onnx.defs.has, TESTED))
    assert [name for name, verdict in results.items() if verdict == "wrong"] == []
    counts = Counter(results.values())
    version, total, passed, refused = re.search(
        r"onnx (\S+) has (\d+) .*?(\d+) pass, (\d+) are refused", PAGE, re.DOTALL
    ).groups()
    if onnx.__version__.startswith(version):
        assert (int(total), int(passed), int(refused)) == (
            len(cases),
            counts["passed"],
            counts["refused"],
        )
    else:  # Each release has another number of cases.
        assert counts["passed"] / len(cases) > 0.9 * int(passed) / int(total)


def test_an_export_that_has_layers_is_also_right_as_one_graph(cases, tmp_path):
    """The main suite takes a sample of them, and `make test-export` takes all."""
    chosen = [case for case in cases if kind_of(case) in CONVERTERS]
    chosen = chosen[:: 1 if os.environ.get("LAMELLA_ALL_SAMPLES") else 4]
    results = {case.name: outcome(case, tmp_path, as_layers=False) for case in chosen}
    assert [name for name, verdict in results.items() if verdict == "wrong"] == []
    assert Counter(results.values())["passed"] > 0.6 * len(chosen)


def test_the_page_lists_the_operators():
    table = PAGE[PAGE.index("| Operators") :].split("\n\n")[0]
    listed = {
        name for line in table.splitlines()[2:] for name in re.findall(r"\w+", line.split("|")[1])
    }
    assert listed == CLAIMED
    assert {kind for kind in CONVERTERS if "." not in kind} <= known_kinds()
