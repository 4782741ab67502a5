"""Compiles many models that were saved as C++ into one program, and holds them to `predict`.

It knows of a model only what its header says.
"""

import io
import os
import platform
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

import lamella as lm
from lamella import nn
from lamella.core.errors import IndexingError, ShapeError

ALL = bool(os.environ.get("LAMELLA_ALL_SAMPLES"))
CXX, CC = os.environ.get("CXX", "c++"), os.environ.get("CC", "cc")
WARNINGS = ("-Wall", "-Wextra", "-Werror")
#: The flags and the threads of each kind of program.
BUILDS = {
    "quick": (("-O0", "-march=native"), 2),
    "optimized": (("-O2", "-march=native"), 8),
    "portable": (("-O1",), 2),
    "address": (
        ("-O0", "-march=native", "-fsanitize=address,undefined", "-fno-sanitize-recover"),
        2,
    ),
    "thread": (("-O0", "-march=native", "-fsanitize=thread"), 8),
}
OK, BAD_LENGTH, NULL_POINTER, BAD_VALUE, FAULT, BAD_FOLD = range(6)
_TYPES = {"float": "float32", "double": "float64"}
_ELEMENTWISE = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
_CALLER = Path(__file__).parent / "formats" / "cpp" / "caller.cpp"


@dataclass
class Call:
    #: Each has a batch of one.
    inputs: list
    #: The outputs, or a status.
    wanted: list | int
    fold: int | None = None


@dataclass
class Case:
    model: nn.Layer
    calls: list[Call]
    options: dict = field(default_factory=dict)
    compare: Callable = _ELEMENTWISE


def predicted(model, inputs, masks=None):
    result = model.predict(dict(zip(model.graph.input_names, inputs, strict=True)), mask=masks)
    return list(result.values()) if isinstance(result, dict) else [result]


def call_of(model, *inputs):
    """With what `predict` makes of it, be that an answer or a refusal."""
    try:
        return Call(list(inputs), predicted(model, inputs))
    except ShapeError:
        return Call(list(inputs), BAD_LENGTH)
    except IndexingError:
        return Call(list(inputs), BAD_VALUE)


def padded_calls(model, inputs, masks):
    """The real steps of each sample of a padded batch, for outputs that have no steps."""
    outputs, names = predicted(model, inputs, masks or None), model.graph.input_names
    return [
        Call(
            [
                x[[n]][:, :, masks[name][n]] if name in masks else x[[n]]
                for name, x in zip(names, inputs, strict=True)
            ],
            [y[[n]] for y in outputs],
        )
        for n in range(len(inputs[0]))
    ]


def compiled(*arguments, folder, compiler=CXX):
    done = subprocess.run([compiler, *arguments], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr[:5000]


class Saved:
    """Cases by name, saved in a folder. A failure to save one is kept for `failures`."""

    def __init__(self, cases, folder):
        self.folder, self.cases, self._unsaved = folder, {}, []
        for name, case in cases.items():
            try:
                lm.save(case.model, folder / f"m{len(self.cases)}.cpp", **case.options)
                self.cases[name] = case
            except lm.LamellaError as error:
                self._unsaved.append(f"{name}: {error}")
        self._parameters = [self._parameters_of(n) for n in range(len(self.cases))]
        numbers = range(len(self.cases))
        (folder / "models.cpp").write_text("".join(f'#include "m{n}.cpp"\n' for n in numbers))
        lines = [f'#include "m{n}.h"' for n in numbers]
        lines += ["const Model kModels[] = {", *map(self._entry, numbers), "};"]
        (folder / "models.h").write_text("\n".join(lines))

    def build(self, kind):
        """The program. The models are in the object file of the same name."""
        flags = ["-std=c++17", *WARNINGS, *BUILDS[kind][0]]
        # Each model reserves over 6 MiB of static memory, and hundreds would pass the usual 2 GiB.
        flags += ["-mcmodel=medium"] * (platform.machine() == "x86_64")
        flags += ["-DSANITIZED"] * any("sanitize" in flag for flag in flags)
        compiled(*flags, "-c", "models.cpp", "-o", f"{kind}.o", folder=self.folder)
        compiled(
            *flags, "-O0", "-I.", "-pthread", _CALLER, f"{kind}.o", "-o", kind, folder=self.folder
        )
        return self.folder / kind

    def failures(self, kind):
        """A line for each call that gives another answer than it should."""
        calls = [
            (name, number, call)
            for number, (name, case) in enumerate(self.cases.items())
            for call in case.calls
        ]
        done = subprocess.run(
            [self.build(kind), str(BUILDS[kind][1])],
            input=b"".join(self._request(number, call) for _, number, call in calls),
            capture_output=True,
        )
        answers, found = io.BytesIO(done.stdout), [*self._unsaved]
        for name, number, call in calls:
            where = f"{name} (m{number}) on {[x.shape for x in call.inputs]}"
            if answers.tell() == len(done.stdout):
                return [
                    *found,
                    f"{where} ended with {done.returncode}: {done.stderr.decode()[:3000]}",
                ]
            try:
                self._check(number, call, answers, self.cases[name].compare)
            except AssertionError as error:
                found.append(f"{where}: {' '.join(str(error).split())[:400]}")
        return found + [done.stderr.decode()] * bool(done.returncode or done.stderr)

    def _parameters_of(self, number):
        """The type of each but the workspace, as (const, name, star)."""
        header = (self.folder / f"m{number}.h").read_text()
        listed = re.search(rf"\nint m{number}_predict\((.*?)\);", header, re.DOTALL)[1]
        return re.findall(r"(const )?(\w+) (\*?)\w+", listed)[:-1]

    def _entry(self, number):
        arguments = [
            f"static_cast<{kind}*>(arrays[{{}}])" if star else "int(ints[{}])"
            for _, kind, star in self._parameters[number]
        ]
        given = ", ".join(
            text.format(sum(x[0] == text[0] for x in arguments[:n]))
            for n, text in enumerate(arguments)
        )
        return (
            f"{{m{number}_workspace_bytes, [](void* const* arrays, [[maybe_unused]] const int64_t* "
            f"ints, void* workspace) {{ return m{number}_predict({given}, workspace); }}}},"
        )

    def _dtypes(self, number, of_inputs):
        return [
            np.dtype(_TYPES.get(kind, kind.removesuffix("_t")))
            for const, kind, star in self._parameters[number]
            if star and bool(const) == of_inputs
        ]

    def _output_bytes(self, number, call):
        dtypes = self._dtypes(number, of_inputs=False)
        if isinstance(call.wanted, int):
            header = (self.folder / f"m{number}.h").read_text()
            sizes = map(int, re.findall(r"#define \w+_OUTPUT\w*_SIZE (\d+)", header))
        else:
            sizes = (y.size for y in call.wanted)
        return [size * dtype.itemsize for size, dtype in zip(sizes, dtypes, strict=True)]

    def _request(self, number, call):
        header = (self.folder / f"m{number}.h").read_text()
        shapes = re.findall(r"(?m)^ \*   \w+ input\w*(\S*)", header)
        ints = [] if call.fold is None else [call.fold]
        for x, shape in zip(call.inputs, shapes, strict=True):
            extents = zip(re.findall(r"\[(\w+)\]", shape), x.shape[1:] or (1,), strict=True)
            for declared, extent in extents:
                assert not declared.isdigit() or int(declared) == extent, (number, shape, x.shape)
                ints += [extent] * (not declared.isdigit())
        pairs = zip(call.inputs, self._dtypes(number, of_inputs=True), strict=True)
        inputs = [np.asarray(x, dtype).tobytes() for x, dtype in pairs]
        lists = [number], ints, [*map(len, inputs)], self._output_bytes(number, call)
        return b"".join([*(np.array([len(x), *x], "int64").tobytes() for x in lists), *inputs])

    def _check(self, number, call, answers, compare):
        status, allocations, agree = np.frombuffer(answers.read(24), "int64")
        pairs = zip(self._output_bytes(number, call), self._dtypes(number, False), strict=True)
        outputs = [np.frombuffer(answers.read(nbytes), dtype) for nbytes, dtype in pairs]
        assert status == (call.wanted if isinstance(call.wanted, int) else OK), f"status {status}"
        assert not allocations, f"{allocations} allocations"
        assert agree, "the threads differ, or an input was written"
        for found, wanted in zip(outputs, [] if status else call.wanted, strict=bool(not status)):
            compare(found, wanted.ravel())
