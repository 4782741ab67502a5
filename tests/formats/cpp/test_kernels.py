"""The rules that let the library's kernels go into a written file (docs/kernels.md)."""

import os
import re
import subprocess

import pytest
from support import TESTS

from lamella.backends.cpu import runtime
from lamella.formats.cpp import kernels

SOURCES = {
    path: re.sub(r"//.*", "", path.read_text("utf-8"))
    for path in (TESTS.parent / "csrc/kernels").rglob("*.*")
    if path.name != "registry.cpp"
}
ALLOCATING = re.compile(
    r"\bstd::(vector|deque|list|(unordered_|multi)?(map|set)|(basic_|to_)?string|function|any"
    r"|(unique|shared)_ptr|make_(unique|shared)|stable_\w+|inplace_merge|thread)\b"
    r"|\b(throw|try|thread_local|malloc|calloc|aligned_alloc|new(?= \w))\b"
)


def conv(sources, targets, kernel, cells=24, groups=1, stride=1, **flags):
    def axes(value, plain):
        return (plain,) * (3 - len(kernel)) + (value,) * len(kernel)

    window = {
        "input": axes(cells * stride + max(kernel), 1),
        "output": axes(cells, 1),
        "kernel": (1,) * (3 - len(kernel)) + kernel,
        "stride": axes(stride, 1),
        "dilation": (1, 1, 1),
        "before": (0, 0, 0),
        "after": (0, 0, 0),
    }
    counts = {"batch": 1, "in_channels": sources, "out_channels": targets, "groups": groups}
    numbers = counts | flags | {"constant_weights": 1}
    return (*window.items(), *((name, (value,)) for name, value in numbers.items()))


def test_no_kernel_takes_memory_or_throws_past_its_host():
    found = {
        f"{path.name}: {x[0]}" for path, text in SOURCES.items() for x in ALLOCATING.finditer(text)
    }
    assert len(SOURCES) > 100
    assert not found


def test_all_kernels_join_in_one_unit_however_many_files_bring_them():
    registrations = re.findall(r"const Registration [^;]*", "".join(SOURCES.values()))
    names = set(re.findall(r'"(\w+)"', "".join(registrations))) - {"conv"}
    launches = [*((name, ()) for name in sorted(names)), ("conv", conv(8, 8, (3,)))]
    assert len(launches) > 80
    # The first text brings some files in another order than the second would.
    text = kernels.text([("map", ()), ("matmul", ())]) + kernels.text(launches)
    # The library is built as C++17, and later standards deprecate more.
    compiler = [os.environ.get("CXX", "c++"), "-std=c++2a", "-Wall", "-Wextra", "-fsyntax-only"]
    done = subprocess.run([*compiler, "-xc++", "-"], input=text, text=True, capture_output=True)
    assert (done.returncode, done.stderr[:3000]) == (0, "")


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (("softmax", ()), set()),
        (("conv", conv(8, 8, (1,))), {"Direct"}),
        (("conv.packer", conv(8, 8, (3, 3), direct=1)), {"Direct"}),
        (("conv", conv(8, 8, (3, 3), groups=8)), {"Depthwise"}),
        (("conv", conv(8, 8, (3, 3))), {"Direct", "Depthwise", "Merged", "Winograd"}),
    ],
)
def test_a_text_has_only_the_algorithms_that_its_launches_can_use(launch, expected):
    assert set(re.findall(r"class (\w+)Forward :", kernels.text([launch]))) == expected


@pytest.mark.parametrize("isa", runtime.available_isas())
@pytest.mark.parametrize(
    "settings",
    [
        conv(300, 65, (1,)),
        conv(900, 900, (7, 7), groups=900),
        conv(65, 65, (3, 3), cells=96),
        conv(512, 512, (3, 3), cells=96),
        conv(33, 40, (3, 3, 3), cells=48),
        conv(32, 32, (2, 2, 2), cells=60),  # The library would take more than the bound.
        conv(64, 17, (5, 5), cells=64, stride=2),
        conv(200, 17, (3, 3), cells=64, transposed=1),
        conv(1024, 1024, (3, 3), groups=512),
    ],
)
def test_packed_weights_fit_their_static_storage(isa, settings):
    made = runtime.make_kernel(isa, 1, "conv", {**dict(settings), "embedded": [1]})
    count, item_bytes = made.packer.operands[1]
    as_setup = kernels.static_bytes([("conv.packer", settings)], [])
    assert count * item_bytes <= as_setup - kernels.static_bytes([], [("conv", settings)])
