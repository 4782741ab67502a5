"""The random generators that a user's data draws from: seeding them, and saving their states."""

import functools
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

# A longer list is the data itself, and no pipeline of transforms.
_LONGEST_SEARCHED, _MOST_OBJECTS = 256, 20_000
_ODD = 0x9E3779B1
#: Their code leads only to the global generators, and to much that differs between processes.
_LIBRARIES = {"numpy", "torch", "monai", "scipy", "pandas", "lamella", *sys.stdlib_module_names}


class _Stream(NamedTuple):
    state: Callable[[], Any]
    restore: Callable[[Any], object]
    seed: Callable[[int], object]


class Streams:
    """NumPy's, Python's and PyTorch's global generators, and those that `owner` can reach.

    Among the latter are those of MONAI's transforms.
    """

    def __init__(self, owner: Any) -> None:
        shared = [np.random, random]
        if (torch := sys.modules.get("torch")) is not None:
            shared.append(torch.default_generator)
        own = [x for x in _generators(owner) if not any(x is other for other in shared)]
        self._streams = [_stream(generator) for generator in shared + own]
        # Two that were seeded alike, to treat an image and its labels alike, must stay in step.
        states = [*range(len(shared)), *self.state()[len(shared) :]]
        self._offsets = [states.index(state) * _ODD for state in states]

    @contextmanager
    def borrowed(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that seeds them all. Afterwards they go on from where they were."""
        with ExitStack() as stack:
            for stream in self._streams:
                stack.callback(stream.restore, stream.state())
            yield self._seed

    def state(self) -> list[Any]:
        """In numbers, text and lists."""
        return [_plain(stream.state()) for stream in self._streams]

    def load_state(self, saved: list[Any]) -> None:
        """Nothing is done if they are other generators than those that were saved."""
        if list(map(_outline, saved)) == list(map(_outline, self.state())):
            for stream, state in zip(self._streams, saved, strict=True):
                stream.restore(_like(stream.state(), state))

    def _seed(self, seed: int) -> None:
        for stream, offset in zip(self._streams, self._offsets, strict=True):
            stream.seed((seed + offset) % 2**32)


def _stream(generator: Any) -> _Stream:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        restore = functools.partial(setattr, bits, "state")
        return _Stream(lambda: bits.state, restore, lambda seed: restore(type(bits)(seed).state))
    if hasattr(generator, "getstate"):
        return _Stream(generator.getstate, generator.setstate, generator.seed)
    seed = getattr(generator, "manual_seed", generator.seed)
    return _Stream(generator.get_state, generator.set_state, seed)


def _plain(state: Any) -> Any:
    if isinstance(state, Mapping | tuple):
        return [_plain(x) for x in (state.values() if isinstance(state, Mapping) else state)]
    return state.tolist() if hasattr(state, "tolist") else state


def _outline(state: Any) -> Any:
    return [len(state), *(part for part in state if isinstance(part, str))]


def _like(model: Any, plain: Any) -> Any:
    """The reverse of `_plain`, given another state of that generator."""
    if isinstance(model, Mapping):
        return dict(zip(model, map(_like, model.values(), plain), strict=True))
    if isinstance(model, tuple):
        return tuple(map(_like, model, plain))
    if isinstance(model, np.ndarray):
        return np.array(plain, model.dtype)
    return model.new_tensor(plain) if hasattr(model, "new_tensor") else plain


def _generators(owner: Any) -> Iterator[Any]:
    """In an order that is the same in every process."""
    kinds: tuple[type, ...] = (np.random.RandomState, np.random.Generator, random.Random)
    if (torch := sys.modules.get("torch")) is not None:
        kinds += (torch.Generator,)
    seen, waiting = {id(owner): owner}, deque([owner])
    while waiting and len(seen) < _MOST_OBJECTS:
        for part in _parts(waiting.popleft()):
            if id(part) in seen or isinstance(part, str | int | float | ModuleType):
                continue
            seen[id(part)] = part
            if not isinstance(part, kinds):
                waiting.append(part)
            elif not isinstance(part, random.SystemRandom):
                yield part


def _parts(value: Any) -> list[Any]:
    """What it holds and, if it is code, what that names."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(value) <= _LONGEST_SEARCHED else []
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, FunctionType):
        if (value.__module__ or "").partition(".")[0] in _LIBRARIES:
            return []
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        return [*named, *cells, value.__defaults__]
    if isinstance(value, type):
        if value.__module__.partition(".")[0] in _LIBRARIES - {"monai"}:
            return []
        return [*vars(value).values(), *value.__bases__]
    # A MetaTensor has much metadata, and a cache has many of them.
    attributes = None if hasattr(type(value), "__array__") else getattr(value, "__dict__", None)
    if not isinstance(attributes, dict) or type(value).__module__.startswith(
        ("lamella", "logging")
    ):
        return []
    return [*attributes.values(), type(value)]


def _is_filled(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True
