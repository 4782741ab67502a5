"""Graphs of layer calls: their symbols, names, edits and descriptions."""
