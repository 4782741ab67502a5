"""Data sets, reading them from files, and writing predictions."""

from lamella.data.dataset import Dataset
from lamella.data.fields import Samples
from lamella.data.loading import load
from lamella.data.writing import write

__all__ = ["Dataset", "Samples", "load", "write"]
