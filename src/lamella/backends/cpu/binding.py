"""What the adapters between ops and native kernels share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from lamella.backends.adapters import Adapters, require
from lamella.backends.cpu import machine, runtime
from lamella.core.backend import BoundLaunch, Buffers, Kernel, Request, Routine
from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.errors import OutOfMemoryError
from lamella.core.layout import Layout, row_major
from lamella.core.op import Op
from lamella.primitives.window import Window

ADAPTERS = Adapters()
adapts = ADAPTERS.register
#: After a kernel's name, this names the kernel that packs its weights.
PACKER = ".packer"

Wording = Callable[..., Exception]
_WORDINGS: dict[str, Wording] = {}


def require_float32(*specs: Any) -> None:
    require(all(spec is None or spec.dtype == FLOAT32 for spec in specs))


def slots_by_name(request: Request, *names: str) -> dict[str, int]:
    """Given the names of a call's inputs and then its outputs, the positions of those present."""
    specs = zip(names, (*request.inputs, *request.outputs), strict=False)
    return {name: slot for slot, (name, spec) in enumerate(specs) if spec is not None}


def routine(
    name: str, settings: Mapping[str, Any], slots: Iterable[int | None] | None = None
) -> Routine:
    # Most settings are one int, and asking whether something is a Sequence is slow.
    lists = [
        (key, (value,) if type(value) is int or not isinstance(value, Sequence) else tuple(value))
        for key, value in settings.items()
        if value is not None
    ]
    return Routine(name, tuple(lists), None if slots is None else tuple(slots))


def make(chosen: Routine) -> runtime.Kernel:
    return _make(machine.current(), chosen.name, chosen.settings)


@lru_cache(maxsize=1024)
def _make(chosen: machine.Machine, name: str, settings: Any) -> runtime.Kernel:
    if name.endswith(PACKER):
        packer = _make(chosen, name.removesuffix(PACKER), settings).packer
        assert packer is not None
        return packer
    try:
        return runtime.make_kernel(*chosen, name, dict(settings))
    except (ValueError, MemoryError) as error:
        # Adapters pass only checked geometry, so all that a kernel can refuse is its size.
        raise OutOfMemoryError(f"the sizes are beyond what {name} can take: {error}") from None


def refusal(word: str) -> Callable[[Wording], Wording]:
    """Registers the function that makes the error for a value that a running kernel refuses.

    The kernel throws a std::out_of_range whose text is this word and the function's arguments,
    which are whole numbers. Its op is one that `can_refuse`.
    """
    return lambda wording: _WORDINGS.setdefault(word, wording)


def worded(error: IndexError) -> Exception:
    """The error for users, if this one is a kernel's `refusal`."""
    word, _, numbers = str(error).partition(" ")
    return _WORDINGS[word](*map(int, numbers.split())) if word in _WORDINGS else error


def _checked(launch: Callable[..., None], *arguments: Any) -> None:
    try:
        launch(*arguments)
    except IndexError as error:
        raise worded(error) from None


class _CheckedRunner(runtime.Runner):
    def __call__(self) -> None:
        _checked(runtime.Runner.__call__, self)

    def run_on(self, blocks: dict[int, Buffer], /) -> None:
        _checked(runtime.Runner.run_on, self, blocks)


def runner(launches: Iterable[Any], blocks: dict[int, Buffer]) -> runtime.Runner:
    """Of (name, settings, operands, scratch), where an operand starts with (block, offset)."""
    made = [
        (make(Routine(name, settings)), [x and x[:2] for x in operands], scratch and scratch[:2])
        for name, settings, operands, scratch in launches
    ]
    return _CheckedRunner(made, blocks)


def native(
    request: Request,
    name: str,
    settings: Mapping[str, Any],
    *,
    slots: Iterable[int | None] | None = None,
    **options: Any,
) -> Kernel:
    """One native kernel; see `Routine` for the slots, and `adapted` for the options."""
    return adapted(request, [routine(name, settings, slots)], **options)


def adapted(
    request: Request,
    routines: Sequence[Routine],
    *,
    layout: Layout | None = None,
    forms: Mapping[int, Layout | Op | None] | None = None,
    overwrites: tuple[int, ...] = (),
) -> Kernel:
    """Native kernels that run in turn, as the executor and the compiler take them.

    Arrays with as many axes as `layout` come in it, and the others row-major, except as `forms`
    says, which counts the inputs and then the outputs.
    """
    chosen: list[Any] = [
        None if spec is None else (forms or {}).get(slot, _layout_for(len(spec.shape), layout))
        for slot, spec in enumerate((*request.inputs, *request.outputs))
    ]
    made = [(make(each), each) for each in routines]
    orders = [None if isinstance(form, Op) else form for form in chosen]

    def bind(
        inputs: Buffers, outputs: Sequence[Buffer], scratch: Buffer | None
    ) -> list[BoundLaunch]:
        dense = [
            buffer if buffer is None or order is None else buffer.transpose(order)
            for buffer, order in zip((*inputs, *outputs), orders, strict=True)
        ]
        bound: list[Any] = [kernel.bind(each.pick(dense), scratch) for kernel, each in made]
        return [partial(_checked, launch) for launch in bound] if request.op.can_refuse else bound

    count = len(request.inputs)
    return Kernel(
        made[0][0].algorithm or "native",
        tuple(chosen[:count]),
        tuple(chosen[count:]),
        bind,
        max(kernel.scratch_bytes for kernel, _ in made),
        overwrites,
        routines=tuple(routines),
    )


def _layout_for(ndim: int, layout: Layout | None) -> Layout:
    return layout if layout is not None and len(layout) == ndim else row_major(ndim)


def window_settings(window: Window, batch: int) -> dict[str, Any]:
    """Native kernels always see three spatial axes."""
    padded = vars(window.with_rank(3))
    # A transposed convolution can have negative padding at the end, but only pooling reads it.
    return {"batch": batch, **padded, "after": [max(cells, 0) for cells in padded["after"]]}
