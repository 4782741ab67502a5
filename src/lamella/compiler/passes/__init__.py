"""The passes, each of which takes a program and gives another that computes the same."""

from lamella.compiler.options import PlanOptions
from lamella.compiler.passes.fuse import fuse
from lamella.compiler.passes.order import prune, schedule, shares_memory
from lamella.compiler.passes.recompute import recompute
from lamella.compiler.program import Program


def optimize(program: Program, options: PlanOptions) -> Program:
    program = prune(recompute(program))
    if options.fuse:
        program = fuse(program)
    return schedule(program, early_updates=options.early_updates and not shares_memory(program))
