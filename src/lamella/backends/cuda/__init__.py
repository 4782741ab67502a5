"""The CUDA back end: CuPy's memory and ufuncs, cuDNN, cuBLAS, and the kernels in `kernels/`.

It has never run on a GPU; docs/cuda.md says what has been checked instead. Importing it needs
neither a GPU nor the `cuda` extra.
"""

from lamella.backends.cuda import (
    conv,
    gather,
    loss,
    matmul,
    movement,
    norm,
    pointwise,
    pool,
    recurrent,
    reduce,
    sample_norm,
    update,
)
from lamella.backends.cuda.binding import select
from lamella.backends.cuda.memory import (
    Staging,
    allocate,
    allocate_bytes,
    arrange,
    borrow,
    copy,
    download,
    fill,
    upload,
)
from lamella.backends.cuda.replay import capture
from lamella.backends.cuda.session import (
    UntestedOnGPUWarning,
    configure_cuda,
    settings,
    start,
    synchronize,
)

# Importing an adapter module registers its adapters.
__all__ = [
    "Staging",
    "UntestedOnGPUWarning",
    "allocate",
    "allocate_bytes",
    "arrange",
    "borrow",
    "capture",
    "configure_cuda",
    "conv",
    "copy",
    "download",
    "fill",
    "gather",
    "loss",
    "matmul",
    "movement",
    "norm",
    "pointwise",
    "pool",
    "recurrent",
    "reduce",
    "sample_norm",
    "select",
    "settings",
    "start",
    "synchronize",
    "update",
    "upload",
]
