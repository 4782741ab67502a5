"""The values within a formula, and how those of events and of their objects come together.

Where each object is a sample, the formula is still computed event by event, so that `sum(Jet_pt)`
is the event's. Only when a jet's number meets another list do the rows become objects.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.derived import RowError, check_lengths
from lamella.data.ragged import Ragged, Values, starts_of


@dataclass(frozen=True)
class Term:
    """`values` has a row for each event, or for each object if `counts` is given."""

    values: Any
    #: Whether it selects objects as an index, and does not count them.
    is_condition: bool = False
    #: Of a list, a column whose objects its steps are.
    follows: str | None = None
    #: Whether it is the list of the event's objects that are the samples, each in its place.
    is_own: bool = False
    #: The number of objects in each event.
    counts: Buffer | None = None
    #: What it is past its end, where it meets a longer list. Only Alt$ gives one.
    beyond: "Term | None" = None

    @property
    def is_list(self) -> bool:
        return isinstance(self.values, Ragged) or self.values.ndim > 1

    def as_whole(self) -> "Term":
        """The samples' own list as one like any other, which each of them sees in full."""
        return replace(self, is_own=False, beyond=None)

    def by_object(self, counts: Buffer) -> Values:
        """With a row for each object."""
        values: Values = self.values
        if self.counts is not None or not values.shape:
            return values
        if self.is_own and isinstance(values, Ragged):
            return values.values[:, 0] if values.values.shape[1:] == (1,) else values.values
        return values[np.repeat(np.arange(len(counts)), counts)]


def check_aligned(terms: Sequence[Term]) -> None:
    """The functions check this too, but cannot name the columns."""
    lists = [term for term in terms if isinstance(term.values, Ragged)]
    if len({(term.is_own, term.counts is None) for term in lists}) == 1 and lists[0].counts is None:
        check_lengths({term.follows or "the list": term.values for term in lists})


def applied(
    function: Callable[..., Values],
    terms: Sequence[Term],
    *,
    in_place: bool = False,
    pairs: bool = True,
    like: Term | None = None,
) -> Term:
    """`function` of the terms' values, row by row.

    It is `in_place` if a list that it gives has the steps of `like`, by default the first list.
    With `pairs`, each of the samples' objects meets the whole of another list.
    """
    own = [term for term in terms if term.is_own]
    others = [term for term in terms if term.is_list and not term.is_own]
    counts = next((term.counts for term in terms if term.counts is not None), None)
    if counts is None and pairs and own and others:
        counts = own[0].values.lengths
    if counts is None:
        result = Term(function(*(term.values for term in terms)))
        like = like or next((term for term in terms if term.is_list), None)
        if like is None or not result.is_list:
            return result
        return replace(result, follows=like.follows, is_own=in_place and like.is_own)
    try:
        values = function(*(term.by_object(counts) for term in terms))
    except RowError as error:
        event = np.searchsorted(starts_of(counts), error.position, "right") - 1
        raise RowError(event, error.message) from None
    if isinstance(values, Ragged) or values.ndim > 1:
        return Term(values, follows=(like or others[0]).follows, counts=counts)
    return Term(Ragged(values, counts), is_own=True)
