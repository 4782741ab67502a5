"""What training, the file formats and the command line use of `nn`, beside its public names.

They import no other module of it, so all that is not listed here can change freely.
"""

from lamella.nn.graph.graph import Graph, ordered_calls
from lamella.nn.graph.meaning import last_layer
from lamella.nn.graph.names import AutomaticName, by_name
from lamella.nn.graph.wiring import ordered
from lamella.nn.initializers import new_weight, weights_vetted
from lamella.nn.inspection.drawing import svg
from lamella.nn.inspection.summary import megabytes, table
from lamella.nn.inventory import Inventory
from lamella.nn.layers.axes import sample_axes
from lamella.nn.layers.recurrent import Recurrent
from lamella.nn.masking import mask_of
from lamella.nn.masks import TIME_AXIS
from lamella.nn.prediction.batches import batch_size_for
from lamella.nn.prediction.columns import arranged, by_names, holds_frames
from lamella.nn.prediction.data_sets import input_blocks, with_channel_axes
from lamella.nn.random_weights import (
    Checksum,
    checksums,
    chosen_weights,
    fixed_randomness,
    note_as_chosen,
)
from lamella.nn.signatures import accepts, is_built_in, parameters_of
from lamella.nn.symbol import SEQUENCE, SampleShape, channels_first
from lamella.nn.transforms import (
    Mixing,
    Ranking,
    Scaling,
    Transform,
    first_transforms,
    fit_transforms,
    target_scales,
)
from lamella.nn.watch import keep_gradients

__all__ = [
    "SEQUENCE",
    "TIME_AXIS",
    "AutomaticName",
    "Checksum",
    "Graph",
    "Inventory",
    "Mixing",
    "Ranking",
    "Recurrent",
    "SampleShape",
    "Scaling",
    "Transform",
    "accepts",
    "arranged",
    "batch_size_for",
    "by_name",
    "by_names",
    "channels_first",
    "checksums",
    "chosen_weights",
    "first_transforms",
    "fit_transforms",
    "fixed_randomness",
    "holds_frames",
    "input_blocks",
    "is_built_in",
    "keep_gradients",
    "last_layer",
    "mask_of",
    "megabytes",
    "new_weight",
    "note_as_chosen",
    "ordered",
    "ordered_calls",
    "parameters_of",
    "sample_axes",
    "svg",
    "table",
    "target_scales",
    "weights_vetted",
    "with_channel_axes",
]
