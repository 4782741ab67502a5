"""Reading nnabla's .nnp files; docs/formats/nnabla.md says what is supported."""

from lamella.formats.nnabla.network import read

__all__ = ["read"]
