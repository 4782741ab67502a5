"""A stamp that is replaced whenever a value, a layer or a setting of the machine changes.

A prediction takes microseconds, less than it takes to check every weight and layer of a model. While
the stamp is the one seen before those checks, they still hold.
"""

stamp = object()


def note() -> None:
    global stamp
    stamp = object()
