"""A call of a layer on values, from outside a graph or from another layer's `forward`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lamella.autograd.variable import Variable, as_variable
from lamella.nn import _masking
from lamella.nn._sequences import SequenceScope, note_type, type_of
from lamella.nn._symbol import Symbol

if TYPE_CHECKING:
    from lamella.nn._layer import Layer


def call(
    layer: "Layer",
    inputs: Sequence[Any],
    training: bool,
    /,
    mask: Any = None,
    return_mask: bool = False,
    **options: Any,
) -> Any:
    """Runs a layer, with the mask that it is given or else with those that its inputs came with."""

    def run(values: Sequence[Any], masks: _masking.Masks) -> _masking.Masked:
        y, own = _masking.run_masked(layer, layer.name, values, masks, training, **options)
        return [y], [own]

    values, masks = list(inputs), _masking.inherited_masks(inputs)
    if mask is None:
        _masking.check_none_is_lost(layer, inputs, masks)
    else:
        with layer._blamed(layer.name):
            values = [as_variable(x) if isinstance(x, np.ndarray | list) else x for x in inputs]
            masks = layer._given_masks(values, mask)
        # A mask from another layer vouches for the padding of that layer's result alone.
        masks = [own.active() if own and own.packed else own for own in masks]
    packs = layer._needs_packed_steps and any(masks)
    types = [type_of(x) for x in inputs]
    with SequenceScope(types) as scope:
        for given in types:
            layer._expect(given)
        (result,), (own,) = (
            _masking.from_outside(run, values, masks) if packs else run(values, masks)
        )
    # The caller may close the result, which must not close an input.
    if isinstance(result, Variable) and any(result is item for item in inputs):
        result = result.retain()
    result, own = _masking.handed_to_caller(result, own)
    if isinstance(result, Variable) and result.ndim > 2 and types:
        found = layer._type_by_rule(result.shape[1:], [Symbol(given) for given in types])
        note_type(result, layer._as_seen(found, scope))
    return (result, own) if return_mask else result
