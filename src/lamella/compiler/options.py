"""The switches of the compiler's passes."""

from dataclasses import dataclass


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
