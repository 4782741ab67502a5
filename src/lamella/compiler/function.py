"""`lm.compile`."""

import functools
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from lamella.autograd.tree import leaves
from lamella.autograd.variable import Variable, region_of
from lamella.compiler.arguments import Arguments
from lamella.compiler.planner import CAPACITY, Planner
from lamella.compiler.rehearsal import kernel_table
from lamella.compiler.static import Learner, Script
from lamella.compiler.trace import Trace
from lamella.core import checks
from lamella.core.errors import ArgumentTypeError
from lamella.core.recording import active_recorder

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Compiled(Generic[_P, _R]):
    """A function whose op calls are fused and replayed. `lm.compile` makes one."""

    def __init__(self, function: Callable[_P, _R], static: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static = function, static
        #: Keeps its plans.
        self.planner = Planner()
        self._scripts: OrderedDict[Hashable, list[Script] | None] = OrderedDict()

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if active_recorder.get() is not None:  # It is part of a larger step.
            return self._function(*args, **kwargs)
        if self._static and (arguments := Arguments(args, kwargs)).complete:
            scripts = self._scripts.get(arguments.key, [])
            for script in scripts or ():
                if script.applies():
                    replayed: _R = script.replay(arguments)
                    return replayed
            if scripts is not None:
                return self._learn(arguments, scripts)
        for argument in leaves((args, kwargs)):
            region = isinstance(argument, Variable) and argument.is_leaf and region_of(argument)
            if region and not argument.requires_grad:
                region.storage.transient = True  # It is data, and the next call will bring more.
        with Trace(self.planner.run_segment, layouts=self.planner.input_layouts):
            return self._function(*args, **kwargs)

    def _learn(self, arguments: Arguments, scripts: list[Script]) -> _R:
        learner = Learner(self.planner, arguments, first=arguments.key not in self._scripts)
        result: _R = learner.run(self._function)
        known = [learner.script, *scripts[: CAPACITY - 1]] if learner.script else scripts
        self._scripts[arguments.key] = None if learner.needs_python else known
        if len(self._scripts) > CAPACITY:
            self._scripts.popitem(last=False)
        return result

    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> str:
        """The table of the kernels that a call runs, with `numpy` beside any that is not native.

        It calls the function, and then puts weights, optimizers and random keys back.
        """
        call = functools.partial(self._function, *args, **kwargs)
        return kernel_table(call, self.planner.options, promised=self._static)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it has plans of its own for each instance."""
        if instance is None:
            return self
        if not hasattr(instance, "__dict__"):
            return types.MethodType(self, instance)
        own, name = vars(instance), f"_compiled {self._function.__qualname__}"
        if name not in own:
            own.setdefault(name, Compiled(types.MethodType(self._function, instance), self._static))
        return own[name]

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy has no plans yet. A decorated function is pickled by its name."""
        name = getattr(self._function, "__qualname__", "")
        if getattr(self._function, "__globals__", {}).get(name) is self:
            return name
        if isinstance(self._function, types.MethodType):
            return _bound_anew, (self._function.__self__, self._function.__name__, self._static)
        return Compiled, (self._function, self._static)


def _bound_anew(instance: object, name: str, static: bool) -> Compiled[..., Any]:
    method = getattr(type(instance), name)
    plain = method.__wrapped__ if isinstance(method, Compiled) else method  # type: ignore[attr-defined]
    return Compiled(types.MethodType(plain, instance), static)


@overload
def compile(function: Callable[_P, _R], *, static: bool = False) -> Compiled[_P, _R]: ...
@overload
def compile(*, static: bool = False) -> Callable[[Callable[_P, _R]], Compiled[_P, _R]]: ...
def compile(function: Callable[..., Any] | None = None, *, static: bool = False) -> Any:
    """A faster function that does the same: a forward pass, or a whole training step.

    Its Python runs at every call, so attributes, captured numbers and NumPy's noise are always
    current. Its op calls are put off until it returns or reads a value, and then run as one plan.

    `static=True` promises that the same arguments' shapes always lead to the same op calls on the
    same arrays and numbers. The Python is then skipped too, and arrays may arrive as Variables.
    """
    static = checks.flag("static", static)
    if function is None:
        return functools.partial(compile, static=static)
    if not callable(function):
        raise ArgumentTypeError(f"compile takes a function or a layer, got {function!r}")
    return Compiled(function, static)
