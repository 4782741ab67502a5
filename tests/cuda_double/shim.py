"""Compiles the kernels' source for the CPU, and calls it with arguments whose types are checked."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cuda_double.device import check

#: Whether the last thread runs first.
backwards = False


class Pointer(NamedTuple):
    values: np.ndarray


def kernel_names(code):
    return re.findall(r'extern "C" __global__ void (\w+)', code)


@cache
def _compiler(options, folder):
    """Most kernels are small, so shim.h is compiled once for all of them."""
    command = [os.environ.get("CXX", "c++"), *options, "-O1", "-fPIC"]
    own = Path(folder, f"header_{os.getpid()}")
    own.mkdir(exist_ok=True)
    header = shutil.copy(Path(__file__).with_name("shim.h"), own)
    subprocess.run([*command, "-xc++-header", header, "-o", f"{header}.gch"], check=True)
    return [*command, f"-I{own}"]


@cache
def compiled(code, options, folder):
    exports = "".join(f"EXPORT({name})\n" for name in kernel_names(code))
    source = f'#include "shim.h"\n{code}\n{exports}'
    library = Path(folder, f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.so")
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}")
        command = [*_compiler(options, folder), "-shared", "-xc++", "-"]
        subprocess.run([*command, "-o", partial], input=source, text=True, check=True)
        partial.replace(library)
    return ctypes.CDLL(str(library))


@cache
def _parameters(library, name):
    numbers = (ctypes.c_int * 120)()
    count = getattr(library, f"describe_{name}")(numbers)
    return [(bool(p), chr(kind), size) for p, kind, size in np.reshape(numbers, (-1, 3))[:count]]


def bound(library, name, blocks, threads, arguments):
    """A launch, with copies of the arguments as they are now."""
    parameters, cells = _parameters(library, name), []
    check(len(arguments) == len(parameters), f"{name} takes {len(parameters)} arguments")
    for slot, (argument, wanted) in enumerate(zip(arguments, parameters, strict=True)):
        if argument is None:
            given, cell = (True, *wanted[1:]), np.zeros(1, np.uintp)
        elif isinstance(argument, Pointer):
            given = (True, argument.values.dtype.kind, argument.values.itemsize)
            cell = np.array(argument.values.ctypes.data, np.uintp)
        else:
            check(isinstance(argument, np.generic) or argument.shape == (1,), "not passed by value")
            given, cell = (False, argument.dtype.kind, argument.itemsize), np.array(argument)
        check(given == wanted, f"argument {slot} of {name} is {given}, not {wanted}")
        cells.append(cell)
    function = getattr(library, f"run_{name}")

    def run():
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        function(blocks, threads, int(backwards), addresses)
        return arguments  # So that their memory lasts until now.

    return run
