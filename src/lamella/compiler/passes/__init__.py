"""The passes, each of which takes a program and gives another that computes the same."""

from dataclasses import dataclass

from lamella.compiler.passes.fuse import fuse
from lamella.compiler.passes.order import prune, schedule, shares_memory
from lamella.compiler.passes.recompute import recompute
from lamella.compiler.program import Program


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The planner's passes, each of which can be switched off. Only rounding depends on them."""

    #: Merge neighbouring ops into one pass over memory.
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
    program = prune(recompute(program))
    if options.fuse:
        program = fuse(program)
    return schedule(program, early_updates=options.early_updates and not shares_memory(program))
