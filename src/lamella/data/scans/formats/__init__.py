"""A module for each format, with `read`, `write` and `is_marked`."""
