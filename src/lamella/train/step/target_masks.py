"""Which steps of a model's outputs are real, which the checks of targets must know beforehand."""

import copy
from collections.abc import Sequence

from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable
from lamella.compiler.planner import Planner
from lamella.core.array import Array
from lamella.core.dtypes import BOOL, Buffer
from lamella.core.random import keys_kept
from lamella.core.recording import unrecorded
from lamella.core.storage import Storage
from lamella.nn import Model
from lamella.nn.interface import TIME_AXIS, Transform, mask_of
from lamella.train.step.batch import Masks


def target_masks(model: Model, planner: Planner, inputs: Sequence[Buffer], masks: Masks) -> Masks:
    """Masks never depend on values, so a plan that returns only them is pruned of all the rest."""
    outputs = model.graph.outputs
    if all(len(output.shape) < TIME_AXIS for output in outputs):
        return [None] * len(outputs)
    shapes = tuple(values.shape for values in inputs)

    def find(arrays: Sequence[Array]) -> list[Array]:
        given = map(Variable, arrays)
        blanks = [Variable(shape=shape, dtype=model.dtype) for shape in shapes]
        with grad_mode(False):
            own = [None if mask is None else next(given) for mask in masks]
            found = map(mask_of, _stand_in(model).run_outputs(blanks, own, training=False))
        nothing = Array.scalar(0, BOOL)
        return [nothing if mask is None else mask.values.data for mask in found]

    signature = model.plan_key()
    key = signature and (signature, shapes, *(mask is None for mask in masks))
    present = [mask for mask in masks if mask is not None]
    with keys_kept():
        results = planner.run(key, find, present, [BOOL] * len(present))
    return [result if result.ndim else None for result in results]


def _stand_in(model: Model) -> Model:
    """A copy, since even inference can change a layer's state. It runs before any fitting."""
    with unrecorded():
        # Its weights are left blank: they may be large, or on other ranks.
        weights = [parameter.data.storage for parameter in model.parameters()]
        clone = copy.deepcopy(
            model, {id(each): Storage(each.shape, each.dtype) for each in weights}
        )
        clone.reset_state()
        for _, layer in clone.walk():
            if isinstance(layer, Transform) and layer.built:
                layer.is_fitted.assign(1)
    return clone
