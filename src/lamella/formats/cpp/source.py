"""The source file of a saved model: the kernels, the tables of each fold, and the C functions."""

from collections.abc import Iterator, Sequence
from importlib import resources

from lamella.compiler.standalone.executable import Length, Standalone
from lamella.formats.cpp import kernels
from lamella.formats.cpp.header import mark
from lamella.formats.cpp.signature import STATUSES, Array, FreeAxis, Signature
from lamella.formats.cpp.tables import Tables, at_usual

_INCLUDES = ("cmath", "cstddef", "cstdint", "initializer_list", "stddef.h", "stdint.h")
# Those that backends/printing.py calls. The ones outside `std` would compute in double.
_FUNCTIONS = (
    *("atan2", "copysign", "cos", "exp", "expm1", "fabs", "floor", "fmod", "log", "log1p", "pow"),
    *("rint", "sin", "sqrt", "tanh"),
)
_BYTE_ORDER = """\
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The weights in this file are little-endian."
#endif
"""


def source_text(signature: Signature, executables: Sequence[Standalone]) -> bytes:
    """It does not include its header, and so may be moved and renamed by itself."""
    launches = [x for each in executables for x in at_usual(each, (*each.setup, *each.launches))]
    space = f"{signature.prefix}_model"
    start = [
        mark(),
        "// Compile it as C++17, with -O2 and for the processors that will run it (-march).",
        "// The header of the same name describes its functions, which are at the end.",
        *(f"#include <{name}>" for name in _INCLUDES),
        _BYTE_ORDER,
        kernels.text([launch for launch in launches if launch[0]]),
        "#pragma GCC diagnostic push",
        '#pragma GCC diagnostic ignored "-Woverlength-strings"',
        f"namespace {{\nnamespace {space} {{\n",
        f"using namespace {kernels.namespace()};",
        "using Int = long long;",
        *(f"using std::{name};" for name in _FUNCTIONS),
        "",
        _file("backends/cuda/kernels/map.cuh").replace("__device__", "[[maybe_unused]]"),
        _file("formats/cpp/loops.h"),
    ]
    parts = ["\n".join(start).encode()]
    wanted = [axis.extent for axis in signature.computed_axes]
    for fold, executable in enumerate(executables):
        # The folds have the same outputs, so the first tells their lengths.
        tables = Tables(executable, [] if fold else wanted).text()
        parts += [b"\nnamespace fold%d {\n" % fold, *tables, b"}\n"]
    end = ["", "}\n}\n#pragma GCC diagnostic pop\n", *_functions(signature, executables, space)]
    return b"".join([*parts, "\n".join(end).encode()])


def _file(path: str) -> str:
    return resources.files("lamella").joinpath(path).read_text("utf-8")


def _functions(
    signature: Signature, executables: Sequence[Standalone], space: str
) -> Iterator[str]:
    folds = range(len(executables))
    largest = [
        f"bytes = own::maximum(bytes, own::fold{n}::network().workspace_bytes());" for n in folds
    ]
    bodies = {signature.workspace_function(): ["size_t bytes = 0;", *largest, "return bytes;"]}
    for which, axis in enumerate(signature.computed_axes):
        lines = [*_lengths(signature, "-1"), f"return own::fold0::extent({which}, lengths);"]
        bodies[signature.length_function(axis)] = lines
    bodies[signature.predict_function()] = [*_predict(signature, executables)]
    for heading, lines in bodies.items():
        body = "".join(f"  {line}\n" for line in [f"namespace own = {space};", *lines])
        yield f'extern "C" {heading};\nextern "C" {heading} {{\n{body}}}\n'


def _predict(signature: Signature, executables: Sequence[Standalone]) -> Iterator[str]:
    yield from _lengths(signature, "own::kBadLength")
    arrays = (*signature.inputs, *signature.outputs)
    for array in arrays:
        if array.most:
            yield f"if ({' && '.join(_is_missing(signature, array))}) return own::kNullPointer;"
    for fold, executable in enumerate(executables):
        blocks = [operand.block for operand in (*executable.inputs, *executable.results)]
        ordered = [arrays[blocks.index(block)] for block in sorted(blocks)]
        pointers = ", ".join(f"const_cast<{x.type}*>({x.parameter})" for x in ordered)
        lines = [
            f"void* const arguments[] = {{{pointers}}};",
            f"return own::fold{fold}::network().run(lengths, arguments, workspace);",
        ]
        if signature.folds:
            lines = [f"if (fold == {fold}) {{", *(f"  {line}" for line in lines), "}"]
        yield from lines
    if signature.folds:
        yield f"return {len(STATUSES) + 1};"


def _lengths(signature: Signature, refusal: str) -> Iterator[str]:
    """Checks them, and gathers them as the driver takes them."""
    names = []
    for place, length in enumerate(signature.lengths):
        first, *others = (axis.name for axis in signature.given_axes if axis.place == place)
        faults = [_is_invalid(first, length), *(f"{other} != {first}" for other in others)]
        yield f"if ({' || '.join(faults)}) return {refusal};"
        names.append(first)
    yield f"const own::Index lengths[] = {{{', '.join(names) or 0}}};"


def _is_invalid(name: str, length: Length) -> str:
    faults = [f"{name} < {length.least}", f"{name} > {length.most}"]
    faults += [f"({name} - {length.least}) % {length.step} != 0"] * (length.step > 1)
    return (
        f"({name} != 0 && ({' || '.join(faults)}))" if length.may_be_empty else " || ".join(faults)
    )


def _is_missing(signature: Signature, array: Array) -> list[str]:
    def extent(axis: FreeAxis) -> str:
        if axis.place is not None:
            return axis.name
        return f"own::fold0::extent({signature.computed_axes.index(axis)}, lengths)"

    return [f"!{array.parameter}", *(f"{extent(axis)} > 0" for axis in array.free_axes)]
