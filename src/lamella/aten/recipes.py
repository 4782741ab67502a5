"""Values that remember how they were made, for the readers that can use the parts instead.

If all readers do, a plan never computes the value itself.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from lamella.autograd.tape import Result
from lamella.autograd.variable import Variable


class Repeated(NamedTuple):
    """A broadcast."""

    source: Variable


class Bordered(NamedTuple):
    """Padding, with so many zeros before and after each axis."""

    source: Variable
    sides: list[tuple[int, int]]


class Patched(NamedTuple):
    """A copy in which other values stand at some positions of an axis. No two pieces overlap."""

    source: Variable
    axis: int
    pieces: Mapping[range, Variable]


Recipe = Repeated | Bordered | Patched


class _Made(Variable):
    __slots__ = ("recipe",)
    recipe: Recipe

    @classmethod
    def by(cls, recipe: Recipe, result: Variable) -> Self:
        edge = result.edge
        made = cls._of(result.data, edge if isinstance(edge, Result) else None)
        made.recipe = recipe
        return made


#: Of (the recipe, the result of an op that follows it).
made_by = _Made.by


def recipe_of(value: Any) -> Recipe | None:
    return getattr(value, "recipe", None)


def unexpanded(x: Variable) -> Variable:
    """With extent 1 along the axes on which it is known to repeat."""
    if isinstance(recipe := recipe_of(x), Repeated):
        return recipe.source.reshape((1,) * (x.ndim - recipe.source.ndim) + recipe.source.shape)
    return x
