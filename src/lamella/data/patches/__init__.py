"""Patches of one size, drawn anew in each epoch from scans of any sizes."""

from lamella.data.patches.data_set import Patches

__all__ = ["Patches"]
