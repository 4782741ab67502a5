"""Every kernel compiles with NVIDIA's own compiler, which needs no GPU."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda_double.shim import kernel_names

from lamella.backends.cuda.printing import map_kernel
from lamella.backends.cuda.session import COMPILER_OPTIONS, kernel_source, printed_source
from lamella.core.dtypes import FLOAT32, FLOAT64
from lamella.primitives import expression as ex
from lamella.primitives.expression import Expression


@pytest.fixture(scope="module")
def nvrtc():
    packages = ("cuda_nvrtc", "cu13")  # Where pip puts it for CUDA 12 and 13.
    for folder in (Path(entry, "nvidia", name, "lib") for entry in sys.path for name in packages):
        for library in folder.glob("libnvrtc.so.*"):
            for builtins in folder.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(library))
    pytest.skip("NVRTC is not installed")


def compiled(nvrtc, source, architecture):
    """The status, the log and the machine code."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    # CuPy adds the last one.
    options = [text.encode() for text in (*COMPILER_OPTIONS, f"-arch={architecture}", "-ftz=true")]
    results = [nvrtc.nvrtcCompileProgram(program, 3, (ctypes.c_char_p * 3)(*options))]
    for part in ("ProgramLog", "CUBIN"):
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value + 1)
        getattr(nvrtc, f"nvrtcGet{part}")(program, content)
        results.append(content.raw)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return results


@pytest.mark.parametrize(
    ("real", "architecture"), [(FLOAT32, "sm_90"), (FLOAT64, "sm_75")], ids=str
)
def test_every_kernel_compiles_without_a_warning(nvrtc, real, architecture):
    source = kernel_source(real)
    status, log, code = compiled(nvrtc, source, architecture)
    assert (status, log.rstrip(b"\0").decode()) == (0, "")
    names = kernel_names(source)
    assert len(names) == source.count("__global__")
    assert [name for name in names if f".text.{name}\0".encode() not in code] == []


def test_a_printed_kernel_with_every_instruction_compiles_without_a_warning(nvrtc):
    dtypes = [np.dtype(name) for name in ("f4", "f8", "i8", "i1", "u1", "u8", "?")]
    terms = []
    for x in ex.operands(dtypes):
        for code in ex.MEANINGS:
            count = 3 if code == "where" else getattr(ex.MEANINGS[code], "nin", 1)
            terms.append(ex.applied(code, *[x, x + 1, x][:count]))
        terms.append(ex.polynomial(x, (1, -2, 1e-9)) + np.inf)
    total = sum(term.astype(FLOAT64) for term in terms)
    source = printed_source(map_kernel(Expression.of([total], dtypes))[0])
    status, log, code = compiled(nvrtc, source, "sm_90")
    assert (status, log.rstrip(b"\0").decode()) == (0, "")
    assert b".text.map\0" in code


def test_a_mistake_does_not_compile(nvrtc):
    status, log, _ = compiled(nvrtc, "__global__ void f() { undeclared(); }", "sm_90")
    assert status and b"undeclared" in log
