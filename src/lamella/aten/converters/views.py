"""Views and copies."""

from lamella.aten.table import converts
from lamella.autograd.variable import Variable

converts("view", "reshape", "_unsafe_view")(Variable.reshape)


@converts("copy_")
def _overwrite(x: Variable, source: Variable, non_blocking: bool) -> Variable:
    x.assign(source)
    return source
