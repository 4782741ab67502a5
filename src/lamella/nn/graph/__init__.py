"""Graphs of layer calls: their names, precision, meaning and edits."""
