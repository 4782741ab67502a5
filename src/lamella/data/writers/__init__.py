"""A module for each kind of file that `write` makes."""

from lamella.core.dtypes import Buffer

#: Some rows of each column.
Block = dict[str, Buffer]
