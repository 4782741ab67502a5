"""The passes, each of which takes a program and gives another that computes the same."""

from dataclasses import dataclass

from lamella.compiler.passes.bias_sums import sum_in_products
from lamella.compiler.passes.common import share_common
from lamella.compiler.passes.fuse import fuse
from lamella.compiler.passes.maps import gather_maps
from lamella.compiler.passes.maps.repeat import repeat_cheap
from lamella.compiler.passes.order import prune, schedule, shares_memory
from lamella.compiler.passes.recompute import recompute
from lamella.compiler.passes.rows import move_products
from lamella.compiler.passes.slopes import store_slopes
from lamella.compiler.passes.stages import attach_stages
from lamella.compiler.program import Program


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The planner's passes, each of which can be switched off. Only rounding depends on them."""

    #: Merge neighbouring ops into one pass over memory, and compute equal ones once.
    fuse: bool = True
    #: Update each weight as soon as its gradient is complete.
    early_updates: bool = True
    #: Let an op overwrite an input that nothing else needs.
    in_place: bool = True
    #: Give the memory of dead values to new ones.
    reuse_memory: bool = True
    #: Fill dead memory with NaN after every op, to expose a read of it. Slow.
    poison: bool = False


def optimize(program: Program, options: PlanOptions) -> Program:
    aliased = shares_memory(program)
    early_updates = options.early_updates and not aliased
    if options.fuse:
        # This comes first, so that it cannot undo what `recompute` repeats on purpose.
        program = share_common(program, aliased=aliased)
    program = prune(recompute(program))
    if options.fuse:
        program = store_slopes(fuse(program if aliased else move_products(program)))
        if not aliased:
            program = prune(repeat_cheap(program))
        program = gather_maps(schedule(program, early_updates=early_updates), aliased=aliased)
        program = attach_stages(schedule(program, early_updates=early_updates), aliased=aliased)
        if not aliased:
            program = sum_in_products(schedule(program, early_updates=early_updates))
    return schedule(program, early_updates=early_updates)
