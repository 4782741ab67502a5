"""An executable is plain data, whose inputs and results can be bound by pointer."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import assert_equal, normal

from lamella import nn
from lamella.backends.cpu import machine, runtime
from lamella.compiler.executable import INPUT, RESULT

LARGE = normal(300, 256)


def planned(x, *layers):
    model = nn.Sequential(nn.Input(x.shape[1:]), *layers)
    model.predict(x, batch_size=len(x))
    (plan,) = model.predict_planner.plans.values()
    return model, plan


def executable(channels):
    layers = [nn.Conv(channels, 3), nn.BatchNorm(), nn.ReLU(), nn.MaxPool(2), nn.Dense(4)]
    return planned(normal(2, 3, 12, 12), *layers)[1].executable


def test_executables_are_equal_just_if_they_do_the_same():
    assert executable(8) == executable(8) == pickle.loads(pickle.dumps(executable(8)))
    assert str(executable(8)) == str(executable(8)) != str(executable(9))
    assert executable(8) != executable(9)


def test_an_executable_prints_its_blocks_and_launches():
    assert str(planned(normal(2, 3), nn.ReLU())[1].executable).splitlines() == [
        "blocks:",
        "  %0 arena, 64 bytes on cpu",
        "  %1 input, 24 bytes on cpu",
        "  %2 result, 24 bytes on cpu",
        "inputs:",
        "  %1+0 float32[2, 3]",
        "feeds:",
        "results:",
        "  %2+0 float32[2, 3]",
        "setup:",
        "launches:",
        "  map(types=4,4 instructions=0,4,0,0,0,1,4,0,0,0,24,4,0,1,0 coefficients= results=2 "
        "closings=0 item_bytes=4 shape=6 reduced=0 strides=1,1 uniform=) "
        "%1+0 float32[2, 3]; %2+0 float32[2, 3]; -",
    ]


def test_inputs_and_results_of_any_size_can_lie_anywhere():
    model, plan = planned(normal(2, 3), nn.ReLU(), nn.Dense(5))
    (source,), (target,) = plan.executable.inputs, plan.executable.results
    assert [plan.executable.blocks[x.block].kind for x in (source, target)] == [INPUT, RESULT]
    x, y = normal(2, 3, seed=1), np.full((2, 5), np.nan, np.float32)
    plan.execute({source.block: x, target.block: y})
    assert_equal(x, normal(2, 3, seed=1))  # In the arena, the ReLU would have overwritten it.
    assert_equal(y, model.predict(x))


def test_a_large_prediction_copies_neither_its_input_nor_its_result():
    model, plan = planned(LARGE, nn.ReLU())
    places = [plan.view(x) for x in (*plan.executable.inputs, *plan.executable.results)]
    for place in places:
        place[...] = 7
    x = LARGE.copy()
    first, second = model.predict(x, batch_size=300), model.predict(-x, batch_size=300)
    assert all((place == 7).all() for place in places)
    assert_equal(first, np.maximum(LARGE, 0))
    assert_equal(second, np.maximum(-LARGE, 0))
    x.resize(3)  # NumPy refuses this while anything still points at the array.


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(LARGE),
        LARGE.astype(np.float64),
        LARGE.astype(">f4"),
        LARGE[::-1],
        np.broadcast_to(LARGE, LARGE.shape),
        np.frombuffer(b"." + LARGE.tobytes(), np.float32, offset=1).reshape(LARGE.shape),
    ],
    ids=["transposed", "float64", "swapped", "reversed", "read-only", "misaligned"],
)
def test_a_large_input_may_lie_in_any_way(x):
    assert_equal(planned(LARGE, nn.ReLU())[0].predict(x, batch_size=300), np.maximum(x, 0))


def test_a_result_that_is_an_input_or_another_result_is_an_array_of_its_own():
    first = nn.Input(256)
    y = nn.ReLU()(first)
    outputs = [nn.Reshape((16, 16))(first), y, nn.Reshape((16, 16))(y)]
    a, rectified, b = nn.Model(first, outputs).predict(LARGE, batch_size=300).values()
    assert_equal(a.reshape(LARGE.shape), LARGE)
    assert_equal(b.reshape(LARGE.shape), np.maximum(LARGE, 0))
    assert_equal(rectified, np.maximum(LARGE, 0))
    assert not np.shares_memory(a, LARGE)
    assert not np.shares_memory(b, rectified)


def test_a_program_without_python_runs_a_list_of_launches(tmp_path, pytestconfig):
    sources, isa = pytestconfig.rootpath / "csrc", machine.current_isa()
    library = Path(runtime.__file__).with_name(f"kernels-{isa}.so")
    (tmp_path / library.name).symlink_to(library)
    # As one unit, the standard library's headers are read only once.
    files = [*sources.glob("runtime/*.cpp"), Path(__file__).with_name("runner_alone.cpp")]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-pthread", f"-I{sources}", "-xc++"]
    text = "".join(f'#include "{file}"\n' for file in files)
    program = tmp_path / "runner_alone"
    subprocess.run([*compiler, "-", "-o", program, "-ldl"], input=text, text=True, check=True)
    done = subprocess.run([program, isa], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["0", "0", "6", "8"]
