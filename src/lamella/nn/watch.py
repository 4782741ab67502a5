"""What a layer saw and how long it took, kept on request."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.autograd.gradients import accumulate
from lamella.autograd.tape import grad_enabled
from lamella.autograd.variable import Variable
from lamella.core.array import Array
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.errors import StateError
from lamella.core.recording import active_recorder, current_origin, on_behalf_of
from lamella.core.storage import Storage
from lamella.core.timers import Timers, timed, timers_of_weights


class Watch:
    """The record of a watched layer: its `timers`, and the values of its latest call."""

    def __init__(self, keep: bool) -> None:
        self.timers = Timers()
        self.keep = keep
        # Regions and not Variables, which would keep the whole tape alive.
        self._output: Array | None = None
        self._output_gradient: Array | None = None
        self._input_gradients: list[Array] = []

    @property
    def activations(self) -> Buffer:
        """The latest result."""
        if self._output is None:
            raise StateError("no activations are kept: call the layer after watch(keep=True)")
        return np.array(self._output)

    @property
    def output_gradient(self) -> Buffer:
        """The gradient of the latest result."""
        return _reached([self._output_gradient])[0]

    @property
    def error_signals(self) -> list[Buffer]:
        """The gradient of each input of the latest call, as far as it came through this layer."""
        return _reached(self._input_gradients)

    def statistics(self) -> dict[str, dict[str, float]]:
        """The mean, min, max, std and 2-norm of each of these values that there is."""
        regions = {"activations": self._output, "output_gradient": self._output_gradient}
        for slot, region in enumerate(self._input_gradients):
            regions["error_signals" + (f".{slot}" if slot else "")] = region
        return {
            name: summary_statistics(region.read())
            for name, region in regions.items()
            if region is not None and region.size and (region is self._output or region.version)
        }

    def run(
        self, forward: Callable[..., Any], inputs: Sequence[Any], parameters: Sequence[Variable]
    ) -> Any:
        """Calls the layer's `forward`, and records it."""
        if recorder := active_recorder.get():
            recorder.end()  # Its times would be those of tracing.
        self._time_updates(parameters)
        tapped, outer = self._tap_inputs(inputs), current_origin.get()
        with (
            on_behalf_of(outer._replace(timers=(*outer.timers, self.timers))),
            timed([self.timers], "forward"),
        ):
            result = forward(*tapped)
        self._tap_output(result)
        return result

    def _tap_inputs(self, inputs: Sequence[Any]) -> list[Any]:
        if not self.keep:
            return list(inputs)
        tapped = [_tapped(x) for x in inputs]
        pairs = zip(tapped, inputs, strict=True)
        self._input_gradients = [new.grad for new, old in pairs if new is not old]
        return tapped

    def _tap_output(self, y: Any) -> None:
        if self.keep and isinstance(y, Variable):
            y.persistent = True
            self._output = Array.owning(y.numpy())
            self._output_gradient = None if y.is_leaf else y.grad

    def _time_updates(self, parameters: Sequence[Variable]) -> None:
        for parameter in parameters:
            others = timers_of_weights.get(parameter.data.storage, ())
            if self.timers not in others:
                timers_of_weights[parameter.data.storage] = (*others, self.timers)

    def end(self) -> None:
        for storage, timers in list(timers_of_weights.items()):
            if others := [each for each in timers if each is not self.timers]:
                timers_of_weights[storage] = others
            else:
                del timers_of_weights[storage]


def keep_gradients(parameters: Sequence[Variable], gradients: Mapping[Storage, Array]) -> None:
    """Fills `grad` of the watched weights, which a trainer otherwise hands on without keeping."""
    for parameter in parameters if timers_of_weights else ():
        if parameter.data.storage in timers_of_weights:
            parameter.grad.zero()
            accumulate(parameter.grad.storage, gradients.get(parameter.grad.storage))


def summary_statistics(values: Buffer) -> dict[str, float]:
    wide = np.asarray(values, FLOAT64).ravel()
    with np.errstate(all="ignore"):
        norm = np.sqrt(np.square(wide).sum())  # NumPy's own would wake the threads of its BLAS.
        figures = (wide.mean(), wide.min(), wide.max(), wide.std(), norm)
    return dict(zip(("mean", "min", "max", "std", "norm"), map(float, figures), strict=True))


def _tapped(x: Any) -> Any:
    """A view of x with a gradient of its own, which backward fills even if x needs none."""
    if not (isinstance(x, Variable) and x.dtype.kind == "f" and grad_enabled.get()):
        return x
    view = (x if x.requires_grad else Variable(x, requires_grad=True)).reshape(x.shape)
    view.persistent = True
    return view


def _reached(regions: Sequence[Array | None]) -> list[Buffer]:
    if not regions or not all(region is not None and region.version for region in regions):
        raise StateError("no gradients are kept: run a backward pass after watch(keep=True)")
    return [np.array(region) for region in regions]
