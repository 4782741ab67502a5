"""A stamp that is replaced whenever a value, a layer or a setting of the machine changes.

A prediction can take less time than checking every weight and layer of its model. While the stamp
is the one from before those checks, they still hold.
"""

stamp = object()


def note() -> None:
    global stamp
    stamp = object()
