"""The built-in layers, a family to a file."""
