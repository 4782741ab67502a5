"""Reading Deeplearning4j's model zips; docs/formats/dl4j.md says what is supported."""

from lamella.formats.dl4j.assembling import read

__all__ = ["read"]
