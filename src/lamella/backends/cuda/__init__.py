"""The CUDA back end: CuPy's memory and copies, cuDNN, cuBLAS, and the kernels in `kernels/`.

It has never run on a GPU; docs/cuda.md says what has been checked instead. Importing it needs
neither a GPU nor the `cuda` extra.
"""

# ruff: noqa: F401
# The modules register their adapters, and the other names make this a `Backend` and a `GPU`.
from lamella.backends.cuda import (
    conv,
    dropout,
    gather,
    loss,
    map,
    matmul,
    movement,
    norm,
    pool,
    recurrent,
    reduce,
    sample_norm,
    scan,
    softmax,
    transform,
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
from lamella.backends.cuda.session import configure_cuda, settings, start, synchronize

__all__ = ["configure_cuda"]
