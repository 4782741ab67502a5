"""Data sets, and reading them from files."""

from lamella.data.dataset import Dataset, Samples
from lamella.data.loading import load

__all__ = ["Dataset", "Samples", "load"]
