"""The JSON in a .lamella file.

Files outlive releases: no field may be renamed, or change its meaning or its default. A new field
needs a default that means what older files meant.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

VERSION = 1

Index = Annotated[int, Meta(ge=0)]
SampleShape = tuple[Index | None, ...]


class _Record(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An unknown field is refused, since it may change what the model computes."""


class InputRecord(_Record):
    name: str
    shape: SampleShape
    kind: str | None = None
    channels_last: bool = False
    flat: bool = False
    dtype: str | None = None
    example: tuple[Index, ...] | None = None
    #: In a nested model, how many features come from a reversed layer; -1 for a mix.
    backward_features: int = 0
    automatic_name: bool = False


class CallRecord(_Record):
    #: A key of the graph's `layers`.
    layer: str
    #: Values are numbered through the graph's inputs and on through its calls.
    inputs: list[Index]


class GraphRecord(_Record):
    inputs: list[InputRecord]
    #: The name of each layer in this graph, and its position in the file's list of layers.
    layers: dict[str, Index]
    calls: list[CallRecord]
    outputs: list[Index]
    #: False if the inputs' lengths are only those of the first call, and others are allowed.
    lengths_declared: bool = True


class LayerRecord(_Record):
    type: str
    #: A user's class. It never stands for a built-in layer, even one that gets its name later.
    custom: bool = False
    name: str | None = None
    automatic_name: bool = False
    #: The constructor's arguments. None if only the layer that owns this one can make it.
    settings: dict[str, Any] | None = None
    input_shapes: list[SampleShape] | None = None
    dtype: Literal["float32", "float64"] = "float32"
    frozen: bool = False
    recompute: bool = False
    #: A Dense that acts on each step of a sequence.
    per_step: bool = False
    #: A preprocessor that the graph put in.
    inserted: bool = False
    #: From the path of an attribute, such as "blocks.0", to a tensor's name or a layer's position.
    variables: dict[str, str] = {}
    sublayers: dict[str, Index] = {}
    #: The rest is for models. `row` holds the layers that a Sequential was given.
    graph: GraphRecord | None = None
    row: list[Index] = []
    output_activation: str | dict[str, str | None] | None = None
    feature_names: dict[str, list[str]] | None = None
    class_names: list[str] | None = None
    metadata: dict[str, Any] = {}
    #: By output. None until the model is fitted, and empty if its targets had no names.
    target_names: dict[str, list[str]] | None = None
    masked_inputs: list[str] = []


class VariableRecord(_Record):
    parameter: bool = False
    requires_grad: bool = False
    #: An earlier variable whose memory this one shares.
    view_of: str | None = None


class ModelRecord(_Record):
    #: Each layer once, however often it is used. The first is the model itself.
    layers: Annotated[list[LayerRecord], Meta(min_length=1)]
    #: By the name of the tensor that holds the values.
    variables: dict[str, VariableRecord]


class Document(_Record):
    format_version: int
    checksum: str
    graph: ModelRecord
