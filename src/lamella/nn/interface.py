"""What training, the file formats and the command line use of `nn`, beside its public names.

They import no other module of it, so all that is not listed here can change freely.
"""

from lamella.nn.graph.graph import Graph, ordered_calls
from lamella.nn.graph.meaning import last_layer
from lamella.nn.graph.names import AutomaticName, by_name, ordered
from lamella.nn.initializers import new_weight, weights_vetted
from lamella.nn.inspection.drawing import svg
from lamella.nn.inspection.summary import megabytes
from lamella.nn.inventory import Inventory
from lamella.nn.layers.axes import sample_axes
from lamella.nn.layers.recurrent import Recurrent
from lamella.nn.masking import mask_of
from lamella.nn.masks import TIME_AXIS
from lamella.nn.prediction.batches import batch_size_for, inference
from lamella.nn.prediction.columns import arranged, by_names, holds_frames
from lamella.nn.prediction.data_sets import input_blocks, with_channel_axes
from lamella.nn.prediction.gaps import NewGaps
from lamella.nn.prediction.loaders import slots_of
from lamella.nn.prediction.tiling import Tiling
from lamella.nn.pytorch.conditions import OF_OPS, holds
from lamella.nn.pytorch.own_gradients import GRADIENT_OF, WITH_GRADIENTS
from lamella.nn.pytorch.programs import Program
from lamella.nn.random_weights import (
    Checksum,
    checksums,
    chosen_weights,
    fixed_randomness,
    note_as_chosen,
    note_as_drawn,
)
from lamella.nn.signatures import accepts, is_built_in, parameters_of
from lamella.nn.symbol import INPUT_DTYPES, SEQUENCE, SampleShape, channels_first
from lamella.nn.transforms.base import Transform, checked_batch
from lamella.nn.transforms.fitting import first_transforms, fit_transforms, inputs_taking_missing
from lamella.nn.transforms.mixing import Mixing
from lamella.nn.transforms.ranking import Ranking
from lamella.nn.transforms.scaling import Scaling
from lamella.nn.transforms.target import target_scales
from lamella.nn.watch import keep_gradients
