"""ONNX's operators, written on Values. Importing this fills the table in `calls`."""

from lamella.onnx.operators import (  # noqa: F401
    attention,
    indexing,
    movement,
    norms,
    pointwise,
    products,
    recurrent,
    reductions,
    resizing,
    sequences,
    windows,
)
