"""LBANN's prototext files and weight dumps; docs/formats/lbann.md says what is supported."""

from lamella.formats.lbann.objective import training
from lamella.formats.lbann.reading import read as read
from lamella.formats.lbann.strategy import parallel
from lamella.formats.lbann.writing import check as check
from lamella.formats.lbann.writing import files as files

__all__ = ["parallel", "training"]
