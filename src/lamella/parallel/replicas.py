"""Keeps the ranks' copies of a model the same, whatever a program does to one between steps."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lamella.core.storage import Storage
from lamella.parallel import sharding
from lamella.parallel.world import Team

#: Each weight's version when the ranks last had the same values.
_agreed: "weakref.WeakKeyDictionary[Storage, int]" = weakref.WeakKeyDictionary()


def weights_of(model: Any) -> list[Storage]:
    return [parameter.data.storage for parameter in model.inventory().parameters]


@contextmanager
def kept_alike(team: Team, model: Any) -> Iterator[None]:
    """Around what the ranks compute together. If any has changed a weight, the leader's count."""
    weights = weights_of(model)
    changed = any(_agreed.get(weight) != weight.version for weight in weights)
    if team.size > 1 and team.union(changed):
        sharding.gather(team, weights)
        state = team.on_leader(model.state)
        with team.jointly(f"rank {team.rank} must build the same model as rank 0"):
            if not team.leads:
                model.load_state(state)
    yield
    _agreed.update({weight: weight.version for weight in weights})
