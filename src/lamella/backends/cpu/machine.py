"""Which instruction set and how many threads the kernels use."""

import os
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from lamella.backends.cpu.cores import core_limits
from lamella.backends.cpu.runtime import MAX_THREADS, available_isas, make_kernel
from lamella.core import checks
from lamella.core.changes import SETTINGS
from lamella.core.errors import ArgumentError
from lamella.core.scoped import Scope

ISA_VARIABLE = "LAMELLA_ISA"
THREADS_VARIABLE = "LAMELLA_THREADS"


class Machine(NamedTuple):
    isa: str
    threads: int


class _Choices:
    """What was asked for in code, and the result, which is worked out when first needed."""

    isa: str | None = None
    threads: int | None = None
    machine: Machine | None = None
    #: How many ranks of the job may run on this one's cores, and how many are on its node.
    sharing = (1, 1)


_override: ContextVar[Machine | None] = ContextVar("lamella_machine", default=None)


def current() -> Machine:
    if _Choices.machine is None:
        _Choices.machine = Machine(_isa()[0], _threads()[0])
    return _override.get() or _Choices.machine


def using_threads(count: int) -> AbstractContextManager[None]:
    """Kernels that this thread chooses within the block are made for so many threads."""
    return Scope(_override, Machine(current_isa(), min(count, MAX_THREADS)))


def current_isa() -> str:
    return current().isa


def set_isa(name: str) -> None:
    _Choices.isa = checks.choice("the instruction set", name, available_isas())
    _forget()


def set_threads(count: int) -> None:
    """Sets how many threads the kernels use. Results are the same bits for any number."""
    _Choices.threads = checks.integer("the thread count", count, 1, MAX_THREADS)
    _forget()


def share_cores(ranks_on_these: int, ranks_on_node: int) -> None:
    _Choices.sharing = (ranks_on_these, ranks_on_node)
    _forget()


def get_threads() -> int:
    """How many threads the kernels use."""
    return current().threads


def has_bfloat16() -> bool:
    try:
        make_kernel(*current(), "bfloat16", {})
    except ValueError:
        return False
    return True


def require_bfloat16() -> None:
    if not has_bfloat16():
        raise ArgumentError(
            "precision 'bfloat16' needs the AVX512-BF16 instructions (AMD Zen 4 or Intel Sapphire "
            f"Rapids, and later); the {current_isa()} kernels on this processor have none, "
            "so use 'float32'"
        )


def describe() -> dict[str, str]:
    """What was chosen, and why."""
    return {
        "instruction set": "{} ({})".format(*_isa()),
        "available": ", ".join(available_isas()),
        "bfloat16": "yes" if has_bfloat16() else "no",
        "threads": "{} ({})".format(*_threads()),
        "core limits": ", ".join(f"{name} {count}" for name, count in _limits().items()),
    }


def _isa() -> tuple[str, str]:
    if _Choices.isa is not None:
        return _Choices.isa, "set in code"
    if name := os.environ.get(ISA_VARIABLE, "").strip().lower():
        label = f"{ISA_VARIABLE}, on this processor,"
        return checks.choice(label, name, available_isas()), ISA_VARIABLE
    return available_isas()[0], "the fastest available"


def _threads() -> tuple[int, str]:
    if _Choices.threads is not None:
        return _Choices.threads, "set in code"
    if value := os.environ.get(THREADS_VARIABLE, "").strip():
        if not value.isdecimal():
            raise ArgumentError(f"{THREADS_VARIABLE} must be a whole number, got {value!r}")
        return checks.integer(THREADS_VARIABLE, int(value), 1, MAX_THREADS), THREADS_VARIABLE
    source, count = min(_limits().items(), key=lambda limit: limit[1])
    return min(count, MAX_THREADS), source


def _limits() -> dict[str, int]:
    limits, (on_these, on_node) = core_limits(), _Choices.sharing
    for name, ranks in (
        ("affinity", on_these),
        ("cgroup quota", on_node),
        ("SLURM_CPUS_ON_NODE", on_node),
    ):
        if name in limits and ranks > 1:
            limits[f"{name} among {ranks} ranks"] = max(limits.pop(name) // ranks, 1)
    return limits


def _forget() -> None:
    _Choices.machine = None
    SETTINGS.notify()


# A child is often given other cores than its parent had.
os.register_at_fork(after_in_child=_forget)
