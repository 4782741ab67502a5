"""An executable for one sample on one thread, which holds for any lengths and needs no Python."""
