"""PyTorch's ATen ops, written with Lamella's. Nothing here imports PyTorch."""

from lamella.aten import converters as _converters  # noqa: F401  It fills the table.
from lamella.aten.graph import Graph, Node, Ref, refs_in, substituted
from lamella.aten.interpreter import run
from lamella.aten.probing import Tensor, probe
from lamella.aten.table import CONVERTERS, Unsupported, converts, knows

__all__ = [
    "CONVERTERS",
    "Graph",
    "Node",
    "Ref",
    "Tensor",
    "Unsupported",
    "converts",
    "knows",
    "probe",
    "refs_in",
    "run",
    "substituted",
]
