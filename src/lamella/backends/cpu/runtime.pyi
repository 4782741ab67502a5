from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lamella.core.dtypes import Buffer

MAX_THREADS: int

#: A block's number, and an offset in bytes.
_Address = tuple[int, int]

class Runner:
    def __init__(
        self,
        launches: Sequence[tuple[Kernel, Sequence[_Address | None], _Address | None]],
        blocks: dict[int, Buffer],
        /,
    ) -> None: ...
    def __call__(self) -> None: ...
    def run_on(self, blocks: dict[int, Buffer], /) -> None: ...

class Memory:
    """Bytes of the heap that all `HeapRunner`s share, as a buffer."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

class HeapRunner:
    """See csrc/runtime/heap_runner.h. A step that is no kernel names (block, offset, bytes)."""

    def __init__(
        self,
        block_bytes: Sequence[int],
        steps: list[tuple[Kernel | Callable[[list[memoryview]], None], Sequence[Any]]],
        fixed: dict[int, Any],
        arguments: Sequence[int],
        results: Sequence[int],
        replaces: dict[int, int],
        threads: int,
        poison: bool,
        /,
    ) -> None: ...
    def export_as(self, forms: Sequence[tuple[Sequence[int], Sequence[int], int, int]], /) -> None:
        """Makes the first results DLPack capsules: (shape, strides, the type's code, its bits)."""

    def __call__(self, arguments: list[Any], consume: bool, /) -> list[Any]:
        """Takes addresses, buffers or `Memory`. With `consume`, the last is spent afterwards."""

class Kernel:
    @property
    def algorithm(self) -> str: ...
    @property
    def scratch_bytes(self) -> int: ...
    @property
    def operands(self) -> list[tuple[int, int] | None]: ...
    @property
    def packer(self) -> Kernel | None: ...
    def bind(self, buffers: list[Buffer | None], scratch: Buffer | None) -> Runner: ...

def available_isas() -> list[str]:
    """The instruction sets that this machine can run, fastest first."""

def find_openmp(library: str, /) -> bool:
    """Has runners use the OpenMP runtime that this loaded library links to, if any."""

def heap_use() -> tuple[int, int, int]:
    """The bytes in use, the most in use since the last call, and all that the heap has had."""

def make_kernel(
    isa: str, workers: int, name: str, settings: Mapping[str, Sequence[float]], /
) -> Kernel: ...
