"""The memory that is free for predicting, and what a model needs of it."""

from functools import partial

import numpy as np

from lamella.compiler.planner import make_plan
from lamella.core import memory
from lamella.core.devices import CUDA
from lamella.core.dtypes import Shape
from lamella.core.execute import copy_into
from lamella.nn.prediction.sizes import Sizes

# For less, it is not worth asking how much memory there is.
_SURELY_FITS = 2**26
#: The rest of the free memory is for the allocator, and for whoever reads and writes.
_SHARE_OF_FREE = 0.85


def room_for(sizes: Sizes, untouched: int) -> int:
    """It is rounded down, so that the choice of tiles does not follow every small change."""
    # The threads' stacks count against some limits, and any large copy starts the threads.
    copy_into(*np.zeros((2, 2**9, 2**10), np.float32))
    room = int(_SHARE_OF_FREE * (memory.room(untouched) + sizes.model.predict_planner.held_bytes))
    return room - room % (1 << max(room.bit_length() - 5, 0))


def fits(sizes: Sizes, size: Shape, *, more: int = 0, untouched: int = 0) -> bool:
    """Whether a sample of this size can be predicted at once, with `more` bytes to spare."""
    if sizes.opaque or not size:
        return True
    bound = sizes.remembered(("bound", size), partial(_bound, sizes, size), rough=True)
    if bound + more <= _SURELY_FITS:
        return True
    room = room_for(sizes, untouched) - more
    return bound <= room or peak(sizes, size) <= room


def peak(sizes: Sizes, size: Shape) -> int:
    """The bytes of the plan for one sample of this size, and of its results."""

    def planned() -> int:
        program = sizes.program(size)
        plan = make_plan(program, sizes.model.predict_planner.options)
        results = sum(value.spec.nbytes for value in program.results)
        return plan.placement.nbytes + plan.constant_bytes + results

    return sizes.remembered(("peak", size), planned, rough=True)


def _bound(sizes: Sizes, size: Shape) -> int:
    """Each value and a copy of it, which takes no plan to find. A GPU's memory is not counted."""
    calls = sizes.program(size).calls
    if any(call.origin.device == CUDA for call in calls):
        return 0
    return 2 * sum(value.spec.nbytes for call in calls for value in call.outputs)
