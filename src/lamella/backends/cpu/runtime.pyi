from collections.abc import Mapping, Sequence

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

def make_kernel(
    isa: str, workers: int, name: str, settings: Mapping[str, Sequence[float]], /
) -> Kernel: ...
