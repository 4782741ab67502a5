"""Activation functions."""

from lamella import ops
from lamella.aten.table import converts

converts("relu")(ops.relu)
